"""Runs a function as a Hydra application."""

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig
from omegaconf.errors import MissingMandatoryValue

from meshgraph.notices import hide_notices


def _config_path() -> str:
    """Installing makes ``configs/`` a subpackage. In a bare checkout it lies beside the package."""
    if importlib.util.find_spec("meshgraph.configs"):
        return "pkg://meshgraph.configs"
    return str(Path(__file__).parents[2] / "configs")


def run_with_hydra(function: Callable[[DictConfig], object], config_name: str) -> None:
    """Takes overrides from the command line. Bad input ends in a message, not a traceback."""
    hide_notices()  # Lightning's further processes start here, without the command's own set-up

    @hydra.main(_config_path(), config_name)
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
