"""A body in the poses of BVH files, drawn over photos, for mesh recovery."""

import os
from collections.abc import Sequence

import numpy as np
import torch

from meshgraph.datasets.coco import read_coco
from meshgraph.datasets.lifting.mocap import MocapPoses
from meshgraph.datasets.recovery.samples import LABELS, Sample, in_label_order, regressed_joints
from meshgraph.datasets.synthetic.backgrounds import BACKGROUND_SIDE, random_background
from meshgraph.datasets.synthetic.figures import FIGURE_SIDE, FigureMaker
from meshgraph.geometry.crops import Crop
from meshgraph.geometry.raster import draw_mesh
from meshgraph.graphs import Body

_CUT_OFF_CHANCE = 0.15


class SyntheticBodies:
    """A source for :class:`~meshgraph.datasets.MixedBodies`, with exact 2D and 3D labels.

    Args:
        mocap: With ``part`` and ``held_out``, as for :class:`~meshgraph.datasets.MocapPoses`.
        backgrounds: A folder of photos with its COCO file. Each picture is a piece of one that
            shows as little of its people as could be found. Without it, backgrounds are gradients.
        vary: Whether to ignore the index and draw a varied pose, at times from an unusual angle or
            cut off below. Otherwise sample ``i`` is frame ``i``, seen from 4 to 15 m.
    """

    def __init__(
        self,
        body: Body,
        mocap: str | os.PathLike[str],
        backgrounds: str | os.PathLike[str] | None = None,
        part: str = "all",
        held_out: Sequence[str] = (),
        vary: bool = False,
    ) -> None:
        self.body = body
        self.motion = MocapPoses(mocap, part, held_out)
        self.photos = read_coco(backgrounds, part=part) if backgrounds else []
        self._figures = FigureMaker(
            body, self.motion, LABELS.names, vary=vary, cut_off_chance=_CUT_OFF_CHANCE
        )

    def __len__(self) -> int:
        return len(self.motion.poses)

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        picture = random_background(self.photos, random)
        figure = self._figures.make(cloth=picture.rotate(90), random=random, frame=index)

        middle = BACKGROUND_SIDE / 2
        points = figure.points + torch.tensor([middle, middle, 0])
        draw_mesh(picture, points, self.body.faces, figure.colours)
        if figure.cut_at is not None:
            picture = picture.crop((0, 0, BACKGROUND_SIDE, int(middle + figure.cut_at)))

        pixels = figure.keypoints + middle
        is_shown = pixels[:, 1] < picture.height
        keypoints = np.column_stack([pixels, is_shown])
        vertices = figure.vertices.numpy()
        return Sample(
            image=picture,
            crop=Crop(middle, middle, FIGURE_SIDE),
            keypoints=in_label_order(keypoints, self._figures.keypoint_names),
            joints=regressed_joints(self.body, vertices),
            vertices=vertices,
        )
