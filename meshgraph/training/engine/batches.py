"""Feeds the training loop with one batch for each step that it has yet to take."""

from collections.abc import Iterator
from typing import Any

import lightning
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.utils.data import Dataset

from meshgraph.datasets.protocols import TrainingData


class StepBatches(Dataset):
    """A dataset whose item ``step`` is one process's share of that step's batch.

    Args:
        size: The global batch size. The process ``rank`` takes every ``processes``-th sample.
    """

    def __init__(
        self, data: TrainingData, *, seed: int, size: int, rank: int, processes: int
    ) -> None:
        if size % processes:
            raise ValueError(f"batch_size {size} must be a multiple of the {processes} processes")
        self.data = data
        self.seed = seed
        self.size = size
        self.own_samples = slice(rank, None, processes)

    def __getitem__(self, step: int) -> Any:
        batch = self.data.batch(self.seed, step, size=self.size)
        return apply_to_collection(batch, Tensor, lambda tensor: tensor[self.own_samples])


class RemainingSteps:
    """A sampler that starts at the trainer's present step, which is above 0 in a resumed run."""

    def __init__(self, trainer: lightning.Trainer) -> None:
        self.trainer = trainer

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.trainer.global_step, self.trainer.max_steps))

    def __len__(self) -> int:
        """The whole run's length, since Lightning also counts the steps taken before resuming."""
        return self.trainer.max_steps
