"""What the lifting pipelines and the lifting task need of a model."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from torch import Tensor, nn

from meshgraph.graphs import Skeleton


@runtime_checkable
class PoseLifter(Protocol):
    """A model from 2D keypoints to 3D joints, such as :class:`~meshgraph.models.Lifter`.

    An ``nn.Module`` needs only the first four attributes and a ``forward``.

    Attributes:
        inputs: The layout of the keypoints that it takes.
        skeleton: The layout of the joints that it gives. ``lift_track`` needs ``h36m17``.
        root: The index in ``skeleton`` of the joint that it puts at the origin.
        encoding: Which keypoints it can read.

            - ``"robust"``: pixels of any image, and joints may be missing. ``inputs`` must have
              the twelve limb joints.
            - ``"person"``: pixels of any image, with every joint present.
            - ``"frame"``: coordinates already scaled to the image, which ``lift`` cannot supply.
        training: Whether it is in training mode, which ``lift`` refuses.
    """

    inputs: Skeleton
    skeleton: Skeleton
    root: int
    encoding: str
    training: bool

    def parameters(self) -> Iterator[nn.Parameter]:
        """Keypoints are moved to the device of the first one."""

    def __call__(self, keypoints: Tensor, /) -> Tensor:
        """``[B, len(inputs), 3] -> [B, len(skeleton), 3]``.

        Keypoints are x, y and confidence, in any floating-point type. A missing one has the
        confidence 0, and may be NaN. Joints are in metres, with x right, y down and z away.
        """
