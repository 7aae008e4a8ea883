"""The folder of a run: the names of its files, and whether a command may continue in it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.training.engine.migrations import migrate

_MAY_CHANGE_ON_RESUMING = ("output", "trainer", "workers", "validate_every", "half")


@dataclass(frozen=True)
class RunFolder:
    """Where a run writes."""

    path: Path

    @property
    def best(self) -> Path:
        """The weights that have validated best so far."""
        return self.path / "best.safetensors"

    @property
    def last(self) -> Path:
        """The latest weights, with the optimiser's state and the run's settings."""
        return self.path / "last.safetensors"

    @property
    def final(self) -> Path:
        """The last step's weights, which only a finished run has."""
        return self.path / "final.safetensors"

    def state_to_resume(self, settings: dict[str, Any]) -> Path | None:
        """The file from which a run with these settings continues, or ``None`` for a new run.

        Raises:
            ValueError: If the folder holds another run, which must not be overwritten.
        """
        if not self.last.exists():
            if self.final.exists():
                raise ValueError(f"{self.path} holds a finished run; choose another output=")
            return None

        _, metadata = read_checkpoint(self.last)
        stored = migrate(metadata.get("settings", {}))
        fixed = [key for key in settings if key not in _MAY_CHANGE_ON_RESUMING]
        changed = [key for key in fixed if settings[key] != stored.get(key)]
        if changed:
            raise ValueError(
                f"{self.path} holds a run with another {', '.join(changed)}; choose another output="
            )
        return self.last
