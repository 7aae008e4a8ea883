"""Crops, part maps, grouping, rasterising and cameras."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from meshgraph.geometry.cameras import fit_camera, to_image
from meshgraph.geometry.crops import PADDING, Crop
from meshgraph.geometry.raster import draw_mesh, rasterize
from meshgraph.keypoints.grouping import group_people, without_doubles
from meshgraph.keypoints.part_maps import draw_maps
from meshgraph.models import PoseMachine
from tests.motions import filmed

LIMBS = PoseMachine.limbs.numpy()


def person(frame, x, y, tall=24.0, angle=0.0):
    """``[18, 3]`` in cells, facing the camera more than the walk does."""
    pose = filmed("coco18")[frame]
    points = (pose[:, :2] - pose[:, :2].mean(0)) * [1.8, 1] * tall / np.ptp(pose[:, 1])
    return np.column_stack([points @ Crop(0, 0, 1, angle).axes.T + [x, y], np.ones(18)])


def regroup(people, size=(60, 120)):
    maps = draw_maps(people, np.full(len(people), 20), LIMBS, *size)
    found = group_people(maps[:18], maps[18:], LIMBS, 0.25)
    assert len(found) == len(people)
    errors = (
        np.linalg.norm(found[None, ..., :2] - people[:, None, :, :2], axis=-1)
        * people[:, None, :, 2]
    )
    best = errors.sum(-1).argmin(1)
    assert np.array_equal(found[best, :, 2] > 0, people[..., 2] > 0)
    return errors[np.arange(len(people)), best]


@given(st.integers(0, 89), st.floats(30, 90), st.floats(25, 35), st.floats(-3.1, 3.1))
def test_one_person_comes_back_to_a_hundredth_of_a_cell(frame, x, y, angle):
    assert regroup(person(frame, x, y, 36, angle)[None]).max() < 0.01


@pytest.mark.parametrize(
    "people",
    [
        [(10, 50, 30, 40, 0.6), (25, 52, 32, 40, -0.6)],
        [(5, 50, 30, 44), (40, 58, 36, 30)],
        [(3 * i, 14 + 10 * (i % 10), 15 + 24 * (i // 10), 26) for i in range(20)],
    ],
    ids=["crossing", "overlapping", "twenty"],
)
def test_people_are_kept_apart(people):
    assert regroup(np.stack([person(*each) for each in people])).max() < 0.5


def test_a_doubtful_mirror_image_is_dropped_and_a_sure_one_is_kept():
    one, mirrored = person(10, 50, 30), PoseMachine.skeleton.mirrored
    people = np.stack(
        [one, one[mirrored], person(10, 70, 30) * [1, 1, 0.6], one[mirrored] * [1, 1, 0.5]]
    )
    assert np.array_equal(without_doubles(people, mirrored), people[:3])


def test_missing_joints_stay_missing_and_noise_is_nobody():
    people = np.stack([person(0, 30, 30, 40), person(20, 80, 30, 40)])
    people[0, [4, 9, 10], 2] = people[1, [0, 14, 15, 16, 17], 2] = 0
    assert regroup(people).max() < 0.01
    random = np.random.default_rng(0)
    for heat in (
        random.random((18, 30, 30)) / 8,
        np.full((18, 30, 30), np.nan),
        np.zeros((18, 1, 1)),
    ):
        assert group_people(
            heat, random.normal(0, 0.3, (38, *heat.shape[1:])), LIMBS, 0.25
        ).shape == (0, 18, 3)
    with pytest.raises(ValueError, match="fields"):
        group_people(np.zeros((18, 5, 5)), np.zeros((38, 5, 6)), LIMBS, 0.25)


@given(st.floats(40, 900), st.floats(-3, 3), st.booleans())
def test_a_crop_moves_pixels_as_it_moves_points(side, angle, mirrored):
    y, x = np.mgrid[:400, :500] + 0.5
    spot = np.array([260.3, 190.8])
    blob = 255 * np.exp(-((x - spot[0]) ** 2 + (y - spot[1]) ** 2) / (side / 20) ** 2)
    crop = Crop(spot[0] + side / 9, spot[1] - side / 14, side, angle, mirrored)
    view = np.asarray(crop.cut(Image.fromarray(blob.astype("u1")).convert("RGB"), 64))[..., 0]
    weights = (view - 140.0).clip(0)
    centre = (np.mgrid[:64, :64][::-1] * weights).sum((1, 2)) / weights.sum() + 0.5
    assert np.abs(centre - 64 * crop.inside(spot)).max() < 0.3
    assert np.allclose(crop.outside(crop.inside(spot)), spot)


def test_a_crop_outside_the_picture_is_padding():
    assert Crop(-99, 5, 20).cut(Image.new("RGB", (9, 9)), 4).getcolors() == [(16, PADDING)]


@given(st.integers(0, 999))
def test_rasterizing_equals_testing_every_pixel_against_every_triangle(seed):
    torch.manual_seed(seed)
    points, values = (
        30 * torch.rand(18, 3, dtype=torch.float64) - 5,
        torch.randn(18, 2, dtype=torch.float64),
    )
    out, depth = rasterize(points, torch.arange(18).view(6, 3), values, 17, 23)
    centres = torch.cartesian_prod(torch.arange(17.0), torch.arange(23.0)).flip(1).double() + 0.5
    corners = torch.nn.functional.pad(points[:, :2], (0, 1), value=1).view(6, 3, 3)
    shares = torch.nn.functional.pad(centres, (0, 1), value=1) @ corners.inverse()
    depths = (shares @ points[:, 2].view(6, 3, 1))[..., 0].masked_fill(
        (shares < 0).any(-1), torch.inf
    )
    nearest, face = depths.min(0)
    expected = (shares @ values.view(6, 3, 2))[face, torch.arange(17 * 23)] * nearest.isfinite()[
        :, None
    ]
    torch.testing.assert_close(depth.flatten(), nearest.float())
    torch.testing.assert_close(out.flatten(0, 1), expected.float())


def test_wild_vertices_draw_nothing_wrong():
    points = torch.tensor(
        [[0, 0, 0], [1e30, 0, 0], [0, 1e30, 0], [torch.nan, 0, -1], [torch.inf, 3, -1]]
    )
    picture = Image.new("RGB", (6, 4))
    draw_mesh(picture, points, torch.tensor([[0, 1, 2], [0, 1, 3], [0, 4, 2]]), torch.ones(5, 3))
    assert picture.getcolors() == [(24, (255, 255, 255))]
    with pytest.raises(IndexError, match="vertex 5"):
        rasterize(points, torch.tensor([[0, 1, 5]]), points, 4, 4)


def test_a_camera_is_recovered_from_the_joints_that_count():
    joints, camera = torch.randn(3, 9, 3), torch.tensor([[2.0, 0.3, -1], [0.1, 5, 5], [1, 0, 0]])
    points, weights = to_image(joints, camera), torch.ones(3, 9)
    points[0, :4], weights[0, :4], weights[2, 1:] = torch.nan, 0, 0
    torch.testing.assert_close(
        fit_camera(joints, points, weights), camera * torch.tensor([[1], [1], [0]])
    )
