"""What training and evaluation ask of a dataset. Any class with these members will do."""

from typing import Protocol, runtime_checkable

import numpy as np
import torch

from meshgraph.datasets.recovery.samples import Sample
from meshgraph.graphs import Skeleton


class TrainingData[Batch](Protocol):
    """Makes the batches that a task's ``loss`` takes.

    A batch is a named tuple of tensors, each with one row for each sample.
    """

    @property
    def skeleton(self) -> Skeleton:
        """The layout of the joints in a batch."""

    def batch(self, seed: int, step: int, size: int) -> Batch:
        """``size`` samples that depend on the arguments alone, so that a run resumes exactly."""


class EvaluationData[Samples](Protocol):
    """Gives what a task's ``score`` takes."""

    def fixed(self) -> Samples:
        """The same samples at every call, without augmentation."""


@runtime_checkable
class OnDevice(Protocol):
    """Training data that makes its batches on the training device, and so needs no workers."""

    def to(self, device: torch.device) -> object:
        """Moves the data in place. Training calls this once, before the first batch."""


class BodySource(Protocol):
    """Labelled people, from which :class:`~meshgraph.datasets.MixedBodies` cuts its crops."""

    def __len__(self) -> int:
        """How many people there are."""

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        """One person. Anything random must be drawn from ``random``."""
