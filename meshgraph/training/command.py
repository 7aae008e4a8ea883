"""What ``meshgraph train`` and ``meshgraph evaluate`` share: starting as Hydra applications."""

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue

from meshgraph.notices import hide_notices
from meshgraph.training.engine.migrations import migrate


def _config_path() -> str:
    """Installing makes ``configs/`` a subpackage. In a bare checkout it lies beside the package."""
    if importlib.util.find_spec("meshgraph.configs"):
        return "pkg://meshgraph.configs"
    return str(Path(__file__).parents[2] / "configs")


def resolve_settings(config: DictConfig) -> dict[str, Any]:
    """``config`` as plain values, with interpolations filled in and old ``_target_`` paths updated.

    Raises:
        MissingMandatoryValue: If a value is still ``???``.
    """
    return migrate(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def run_with_hydra(function: Callable[[DictConfig], object], config_name: str) -> None:
    """Takes overrides from the command line. Bad input ends in a message, not a traceback."""
    hide_notices()  # the processes that Lightning launches start here, not in the CLI's set-up

    @hydra.main(_config_path(), config_name)
    @functools.wraps(function)
    def main(config: DictConfig) -> None:
        try:
            function(config)
        except MissingMandatoryValue as error:
            raise SystemExit(f"error: add {error.full_key}=... to the command") from None
        except InstantiationException as error:
            raise SystemExit(f"error: {error.__cause__ or error}") from None
        except (ValueError, OSError) as error:
            raise SystemExit(f"error: {error}") from None

    main()
