"""What the training loop and ``meshgraph evaluate`` need to know about one kind of model."""

from typing import Protocol, runtime_checkable

from torch import Tensor, nn

from meshgraph.graphs import Skeleton


@runtime_checkable
class Task[Model: nn.Module, Batch, Examples](Protocol):
    """How a kind of model is loaded, trained and scored. A task need not inherit from this.

    ``Batch`` is what the training data's ``batch`` returns, and ``Examples`` is what the validation
    or test data's ``fixed`` returns.
    """

    @property
    def monitor(self) -> str:
        """The name of the score that chooses ``best.safetensors``. Lower is better."""

    def load(self, checkpoint: str | None, /) -> Model:
        """The model to evaluate: that of a checkpoint, or by default the bundled one."""

    def loss(self, model: Model, batch: Batch, skeleton: Skeleton, /) -> Tensor:
        """The scalar to minimise. ``skeleton`` is the layout of the batch's joints."""

    def score(self, model: Model, examples: Examples, /) -> dict[str, float]:
        """Scores by name, with ``monitor`` among them. The model is in evaluation mode."""
