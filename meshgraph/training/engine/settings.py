"""The settings that the training loop reads. ``configs/train.yaml`` has their defaults."""

from dataclasses import dataclass
from typing import Self

from omegaconf import DictConfig

LOG_EVERY = 50
"""Steps between the rows of the log, unless ``trainer.log_every_n_steps`` is set."""


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """The optimiser and the schedule of its learning rate.

    Attributes:
        name: ``"adam"``, or ``"muon"`` for Muon on the weight matrices and AdamW on the rest.
        trunk_lr: If set, the pretrained ``backbone`` gets AdamW at this rate, with no weight decay.
        warmup: Steps over which the rate rises to ``lr``.
        halve_every: Steps between halvings of the rate. Without it the rate falls linearly to 0.
        drop_at: If given, the rate is constant but for one drop to a tenth, at this step.
    """

    name: str
    lr: float
    weight_decay: float
    trunk_lr: float | None = None
    warmup: int = 0
    halve_every: int | None = None
    drop_at: int | None = None

    @classmethod
    def from_config(cls, config: DictConfig) -> Self:
        """Reads the ``optimizer`` section of a run's config."""
        return cls(
            name=config.name,
            lr=config.lr,
            weight_decay=config.weight_decay,
            trunk_lr=config.get("trunk_lr"),
            warmup=config.warmup,
            halve_every=config.halve_every,
            drop_at=config.get("drop_at"),
        )


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    """The length of a run, its batches, and how often it reports.

    Attributes:
        batch_size: The total over all processes.
        validate_every: Steps between validations, at which the training state is saved too.
        log_every: Steps between the log's entries for the time taken.
        workers: ``DataLoader`` workers for each training process.
        time_limit: Seconds by which the rate falls to 0 and the run ends, whatever the step.
    """

    seed: int
    steps: int
    batch_size: int
    validate_every: int
    log_every: int
    workers: int
    time_limit: float | None
    optimizer: OptimizerSettings

    def __post_init__(self) -> None:
        if min(self.steps, self.batch_size, self.validate_every) < 1:
            raise ValueError("steps, batch_size and validate_every must be positive")
        if self.time_limit is not None and self.time_limit <= 0:
            raise ValueError(f"time_limit must be positive, got {self.time_limit}")

    @classmethod
    def from_config(cls, config: DictConfig) -> Self:
        """Reads a run's whole config."""
        return cls(
            seed=config.seed,
            steps=config.steps,
            batch_size=config.batch_size,
            validate_every=config.validate_every,
            log_every=config.trainer.get("log_every_n_steps", LOG_EVERY),
            workers=config.workers,
            time_limit=config.get("time_limit"),
            optimizer=OptimizerSettings.from_config(config.optimizer),
        )
