"""Motion capture on a body's own bones, seen by a weak detector, to train DeFormer's lifter."""

from typing import Any

import torch
from torch import Tensor

from meshgraph.datasets.lifting import variation, views
from meshgraph.datasets.lifting.detector_faults import detector_faults, with_confidence
from meshgraph.datasets.lifting.mocap import MocapPoses
from meshgraph.datasets.lifting.recorded import Poses
from meshgraph.datasets.lifting.rigs import JOINTS
from meshgraph.datasets.seeding import generator
from meshgraph.graphs import Body
from meshgraph.graphs.reposing import (
    LANDMARKS,
    landmark_regressor,
    part_weights,
    repose,
    with_lengths,
)

_NUM_SHAPES = 10


class BodyPoses:
    """Keypoints lie where 2D annotations put them on ``body``, and not at its rig's joints.

    Args:
        body: By default the bundled one.
        **options: For :class:`~meshgraph.datasets.MocapPoses`.
    """

    skeleton = JOINTS

    def __init__(self, body: Body | None = None, **options: Any) -> None:
        body = body or Body.default()
        self.motion = MocapPoses(**options)

        joint_regressor = landmark_regressor(body)
        rows = dict(zip(LANDMARKS.names, joint_regressor, strict=True)) | body.rig.keypoints
        # A keypoint that the body lacks is put at the head.
        keypoint_regressor = torch.stack([rows.get(name, rows["head"]) for name in JOINTS.names])
        self._keypoint_weights = keypoint_regressor @ part_weights(body)

        # The 17 joints and then the 21 keypoints: at rest, and their change with each shape.
        regressor = torch.cat([joint_regressor, keypoint_regressor])
        self._rest = regressor @ body.vertices
        self._shapes = regressor @ body.rig.shapes[:_NUM_SHAPES]

    def _random_bodies(self, random: torch.Generator, size: int) -> tuple[Tensor, Tensor]:
        """The joints ``[B, 17, 3]`` and keypoints ``[B, 21, 3]`` of random shapes at rest."""
        shape = torch.randn(size, len(self._shapes), generator=random)
        shape[:, 0] /= 3  # the first coefficient is mostly height, which a 2D view cannot show
        points = self._rest + torch.tensordot(shape, self._shapes, 1)
        return points[:, : len(LANDMARKS)], points[:, len(LANDMARKS) :]

    def batch(self, seed: int, step: int, size: int) -> Poses:
        """A training batch that depends on its arguments alone."""
        random = generator(seed, step)
        poses = variation.vary(self.motion.draw(random, size), random, self.motion.augment)
        rest_joints, rest_keypoints = self._random_bodies(random, size)
        view = views.random_view(poses, random, self.motion.augment)

        joints_3d = with_lengths(view.joints[:, : len(LANDMARKS)], rest_joints)
        keypoints_3d = repose(rest_keypoints, self._keypoint_weights, rest_joints, joints_3d)
        keypoints_2d = views.project(keypoints_3d, view.distance)
        keypoints_2d, missing = detector_faults(keypoints_2d, random, weak=True)

        eyes_and_ears = keypoints_3d[:, len(LANDMARKS) :]
        return Poses(
            keypoints=with_confidence(keypoints_2d, missing),
            joints=torch.cat([joints_3d, eyes_and_ears], 1),
        )
