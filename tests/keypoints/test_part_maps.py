import math

import numpy as np
import pytest

from meshgraph.keypoints.part_maps import draw_maps

ONE_LIMB = np.array([[0, 1]])
SIZE = 2 / 0.035  # of a person whose Gaussians have a sigma of two cells


def draw(*people):
    """The heatmaps and the field of people who have two joints and a limb."""
    sizes = np.full(len(people), SIZE)
    maps = draw_maps(np.array(people), sizes, ONE_LIMB, height=20, width=30)
    return maps[:2], maps[2:]


def test_joints_are_gaussians_and_a_limb_is_its_direction():
    heatmaps, field = draw([[5.5, 10.5, 1], [25.5, 10.5, 1]])

    assert heatmaps[0, 10, 5] == heatmaps[1, 10, 25] == 1
    assert heatmaps[0, 12, 5] == pytest.approx(math.exp(-0.5))
    assert field[:, 10, 15] == pytest.approx([1, 0])
    assert not field[:, 16:].any()


def test_a_missing_joint_is_not_drawn_and_neither_is_its_limb():
    heatmaps, field = draw([[5.5, 10.5, 1], [25.5, 10.5, 0]])

    assert heatmaps[0].any()
    assert not heatmaps[1].any()
    assert not field.any()


def test_a_cell_belongs_to_the_nearer_limb():
    rightwards = [[5.5, 9.5, 1], [25.5, 9.5, 1]]
    leftwards = [[25.5, 10.5, 1], [5.5, 10.5, 1]]
    _, field = draw(rightwards, leftwards)

    assert field[:, 9, 15] == pytest.approx([1, 0])
    assert field[:, 10, 15] == pytest.approx([-1, 0])
