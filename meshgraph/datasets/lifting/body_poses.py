"""Motion capture on a body's own bones, seen by a weak detector: what DeFormer's lifter meets."""

from typing import Any

import torch

from meshgraph.datasets.lifting import variation, views
from meshgraph.datasets.lifting.mocap import MocapPoses
from meshgraph.datasets.lifting.recorded import Poses, generator
from meshgraph.datasets.lifting.rigs import JOINTS
from meshgraph.graphs import Body
from meshgraph.graphs.reposing import (
    LANDMARKS,
    landmark_regressor,
    part_weights,
    repose,
    with_lengths,
)

_SHAPES = 10


class BodyPoses:
    """Keypoints lie where 2D annotations put them on ``body``, and not at its rig's joints.

    Args:
        body: By default the bundled one.
        **options: For :class:`~meshgraph.datasets.MocapPoses`.
    """

    skeleton = JOINTS

    def __init__(self, body: Body | None = None, **options: Any) -> None:
        body = body or Body.default()
        self.motion, landmarks = MocapPoses(**options), landmark_regressor(body)
        rows = dict(zip(LANDMARKS.names, landmarks, strict=True)) | body.rig.keypoints
        marks = torch.stack([rows.get(name, rows["head"]) for name in JOINTS.names])
        both = torch.cat([landmarks, marks])
        self._parts, self._rest, self._shapes = (
            marks @ part_weights(body),
            both @ body.vertices,
            both @ body.rig.shapes[:_SHAPES],
        )

    def batch(self, seed: int, step: int, size: int) -> Poses:
        """A training batch that depends on its arguments alone."""
        random, count = generator(seed, step), len(LANDMARKS)
        poses = variation.vary(self.motion.draw(random, size), random, self.motion.augment)
        shape = torch.randn(size, len(self._shapes), generator=random)
        shape[:, 0] /= 3  # mostly height, which no view shows
        rest, marks = (self._rest + torch.tensordot(shape, self._shapes, 1)).tensor_split(
            [count], 1
        )
        view, distance = views.random_view(poses, random, self.motion.augment)
        joints = with_lengths(view[:, :count], rest)
        marks = repose(marks, self._parts, rest, joints)
        points, missing = views.detector_faults(views.project(marks, distance), random, weak=True)
        return Poses(
            torch.cat([points, (~missing).float()], -1), torch.cat([joints, marks[:, count:]], 1)
        )
