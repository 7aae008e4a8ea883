"""What a BVH file holds."""

from dataclasses import dataclass

from torch import Tensor

from meshgraph.geometry import forward_kinematics
from meshgraph.graphs import Skeleton


@dataclass(frozen=True, eq=False, repr=False)
class Animation:
    """A skeleton in motion, in float64 and in the file's own units and axes.

    Attributes:
        skeleton: The joints, without end sites.
        offsets: ``[J, 3]``, each joint's place relative to its parent at rest.
        rotations: ``[T, J, 3, 3]``, each relative to its parent.
        translations: For each joint that has position channels, its offset ``[T, 3]`` over time.
        end_sites: For a joint that ends a chain, the offset ``[3]`` of its tip.
        fps: Frames a second.
    """

    skeleton: Skeleton
    offsets: Tensor
    rotations: Tensor
    translations: dict[int, Tensor]
    end_sites: dict[int, Tensor]
    fps: float

    @property
    def names(self) -> tuple[str, ...]:
        return self.skeleton.names

    def world(self) -> tuple[Tensor, Tensor]:
        """World rotations ``[T, J, 3, 3]`` and positions ``[T, J, 3]``."""
        offsets = self.offsets.repeat(len(self.rotations), 1, 1)
        for joint, translation in self.translations.items():
            offsets[:, joint] = translation
        unrotated = _offsets_to_positions_(offsets, self.skeleton)
        return forward_kinematics(self.rotations, unrotated, self.skeleton.parents)

    def positions(self) -> Tensor:
        """``[T, J, 3]``, in world space."""
        _, positions = self.world()
        return positions

    def rest_positions(self) -> Tensor:
        """``[J, 3]``, with every rotation zero."""
        return _offsets_to_positions_(self.offsets.clone(), self.skeleton)

    def __repr__(self) -> str:
        return (
            f"Animation(frames={len(self.rotations)}, joints={len(self.skeleton)}, "
            f"fps={self.fps:.4g})"
        )


def _offsets_to_positions_(offsets: Tensor, skeleton: Skeleton) -> Tensor:
    """Turns offsets from the parent ``[..., J, 3]`` into positions, in place."""
    for joint in range(1, len(skeleton)):
        offsets[..., joint, :] += offsets[..., skeleton.parents[joint], :]
    return offsets
