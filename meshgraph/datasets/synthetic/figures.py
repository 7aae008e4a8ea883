"""A body of a random shape in a recorded pose: dressed, lit and projected, ready to be drawn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import roma
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.clothing import Wardrobe
from meshgraph.datasets.lifting import variation, views
from meshgraph.datasets.lifting.mocap import MocapPoses
from meshgraph.datasets.seeding import generator
from meshgraph.geometry import vertex_normals
from meshgraph.graphs import Body
from meshgraph.graphs.reposing import (
    LANDMARKS,
    landmark_regressor,
    part_weights,
    repose,
    with_lengths,
)

FIGURE_SIDE = 220
"""The long side of a figure's box, in pixels."""

_NUM_SHAPES = 10
_VARIATION_STRENGTH = 0.4
_UNUSUAL_VIEW_CHANCE = 0.2
_MIN_DISTANCE = 4  # metres from the camera
_MAX_DISTANCE = 15
_MEAN_LIGHT_DIRECTION = [0, -0.7, -0.8]  # above the camera
_ANKLE_BEND_MEAN = np.array([0.1, 0.0, 0.0])  # radians about x, y and z; toes down is positive
_ANKLE_BEND_STD = np.array([0.28, 0.25, 0.1])


class Figure(NamedTuple):
    """A posed, dressed and lit body. Pixels run from the middle of its box."""

    points: Tensor
    """``[N, 3]``: the dressed surface's pixels, and depth."""
    colours: Tensor
    """``[N, 3]``, from 0 to about 1."""
    vertices: Tensor
    """``[N, 3]``: the bare body, in metres and camera axes."""
    keypoints: Tensor
    """``[J, 2]``, in pixels."""
    cut_at: Tensor | None
    """The y below which the picture is to be cut off."""


def _with_bent_ankles(body: Body, vertices: Tensor, random: np.random.Generator) -> Tensor:
    """The vertices ``[N, 3]`` of a body at rest, with each foot rotated about its ankle."""
    rig = body.rig
    for side in ("left", "right"):
        ankle = rig.skeleton.index(f"{side}_ankle")
        foot = rig.skeleton.index(f"{side}_foot")
        weights = rig.skinning[:, ankle] + rig.skinning[:, foot]
        rotvec = torch.from_numpy(random.normal(_ANKLE_BEND_MEAN, _ANKLE_BEND_STD)).float()

        offsets = vertices - rig.regressor[ankle] @ vertices
        displacements = offsets @ roma.rotvec_to_rotmat(rotvec).T - offsets
        vertices = vertices + weights.unsqueeze(1) * displacements
    return vertices


def _random_shading(normals: Tensor, random: np.random.Generator) -> Tensor:
    """``[N]``: the brightness under one lamp, and ambient light that favours the camera's side."""
    towards_lamp = torch.from_numpy(random.normal(_MEAN_LIGHT_DIRECTION, 0.6)).float()
    towards_lamp = functional.normalize(towards_lamp, dim=0)
    ambient_strength = random.uniform(0.35, 0.8)

    away_from_camera = normals[:, 2]
    ambient = ambient_strength * (0.8 - 0.2 * away_from_camera)
    diffuse = (1.25 - ambient_strength) * (normals @ towards_lamp).clamp(min=0)
    return ambient + diffuse


class FigureMaker:
    """Makes a :class:`Figure` of ``body`` in a pose of ``motion``.

    Args:
        joint_names: The keypoints that are wanted.
        vary: Whether to draw a varied pose, at times from an unusual angle, in place of a frame.
        cut_off_chance: With ``vary``, how often the figure's lower part is cut off.
        bend_ankles: Whether to bend the ankles at random, which reposing keeps stiff.

    Attributes:
        keypoint_names: Those of ``joint_names`` that the body has.
    """

    def __init__(
        self,
        body: Body,
        motion: MocapPoses,
        joint_names: Sequence[str],
        *,
        vary: bool,
        cut_off_chance: float = 0.0,
        bend_ankles: bool = False,
    ) -> None:
        self.body = body
        self.motion = motion
        self.vary = vary
        self.cut_off_chance = cut_off_chance
        self.bend_ankles = bend_ankles

        self._wardrobe = Wardrobe(body)
        self._part_weights = part_weights(body)
        self._landmark_regressor = landmark_regressor(body)
        self._rest_normals = vertex_normals(body.vertices, body.faces)

        rows = dict(zip(body.skeleton.names, body.regressor, strict=True)) | body.rig.keypoints
        self.keypoint_names = [name for name in joint_names if name in rows]
        self._keypoint_regressor = torch.stack([rows[name] for name in self.keypoint_names])

    def _random_shape(self, random: np.random.Generator) -> Tensor:
        """``[N, 3]``: a random body at rest."""
        shapes = self.body.rig.shapes[:_NUM_SHAPES]
        coefficients = torch.from_numpy(random.normal(0, 0.9, len(shapes)).clip(-2, 2)).float()
        vertices = self.body.vertices + torch.tensordot(coefficients, shapes, 1)
        return _with_bent_ankles(self.body, vertices, random) if self.bend_ankles else vertices

    def _pose_in_camera(self, frame: int, random: np.random.Generator) -> Tensor:
        """``[17, 3]``: a pose's joints, in the axes of a random camera."""
        torch_random = generator(int(random.integers(1 << 62)))
        if self.vary:
            # The first pose is used. It may borrow limbs from the second.
            poses = self.motion.draw(torch_random, 2)
            poses = variation.vary(poses, torch_random, _VARIATION_STRENGTH)
            view = views.random_view(poses, torch_random, _UNUSUAL_VIEW_CHANCE)
        else:
            view = views.random_view(self.motion.poses[frame : frame + 1], torch_random)
        return view.joints[0, : len(LANDMARKS)]

    def _posed(self, bare: Tensor, thickness: Tensor, pose: Tensor) -> Tensor:
        """``[2, N, 3]``: the bare body and its dressed surface, both in ``pose``."""
        dressed = bare + thickness[:, None] * self._rest_normals
        rest_joints = self._landmark_regressor @ bare
        joints = with_lengths(pose, rest_joints).expand(2, -1, -1)
        return repose(torch.stack([bare, dressed]), self._part_weights, rest_joints, joints)

    def make(self, cloth: Image.Image, random: np.random.Generator, frame: int = 0) -> Figure:
        """A figure whose clothes at times show bits of ``cloth``.

        Args:
            frame: The index of the pose in ``motion``. It is ignored with ``vary``.
        """
        at_rest = self._random_shape(random)
        outfit = self._wardrobe.dress(cloth, random)
        thickness = torch.from_numpy(outfit.thickness).float()
        bare, dressed = self._posed(at_rest, thickness, self._pose_in_camera(frame, random))

        log_distance = random.uniform(np.log(_MIN_DISTANCE), np.log(_MAX_DISTANCE))
        distance = torch.tensor(np.exp(log_distance)).float()
        dressed_2d = views.project(dressed, distance)
        keypoints_2d = views.project(self._keypoint_regressor @ bare, distance)

        top_left, bottom_right = dressed_2d.aminmax(dim=0)
        is_cut_off = self.vary and random.random() < self.cut_off_chance
        if is_cut_off:
            height = bottom_right[1] - top_left[1]
            bottom_right[1] = top_left[1] + height * random.uniform(0.45, 0.8)
        zoom = FIGURE_SIDE / (bottom_right - top_left).max()
        middle = (top_left + bottom_right) / 2

        shading = _random_shading(vertex_normals(dressed, self.body.faces), random)
        depth = dressed[:, 2:]
        return Figure(
            points=torch.cat([(dressed_2d - middle) * zoom, depth], 1),
            colours=torch.from_numpy(outfit.colours).float() * shading[:, None],
            vertices=bare,
            keypoints=(keypoints_2d - middle) * zoom,
            cut_at=(bottom_right[1] - middle[1]) * zoom if is_cut_off else None,
        )
