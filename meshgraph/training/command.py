"""Runs a function as a Hydra application."""

import functools
from collections.abc import Callable

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig
from omegaconf.errors import MissingMandatoryValue


def run_with_hydra(function: Callable[[DictConfig], object], config_name: str) -> None:
    """Takes overrides from the command line. Bad input ends in a message, not a traceback."""

    @hydra.main("pkg://meshgraph.configs", config_name, version_base="1.3")
    @functools.wraps(function)
    def main(config: DictConfig) -> None:
        try:
            function(config)
        except MissingMandatoryValue as error:
            raise SystemExit(f"error: add {error.full_key}=... to the command") from None
        except (InstantiationException, ValueError, OSError) as error:
            cause = error.__cause__ if isinstance(error, InstantiationException) else None
            raise SystemExit(f"error: {cause or error}") from None

    main()
