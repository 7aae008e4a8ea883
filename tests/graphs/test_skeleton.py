import networkx as nx
import numpy as np
import pytest
import torch

from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LAYOUTS

COCO = Skeleton.named("coco17")

# Positions that the formats' own documents give.
PUBLISHED_INDICES = {
    "h36m16": {
        "pelvis": 0,
        "right_hip": 1,
        "left_ankle": 6,
        "thorax": 8,
        "head": 9,
        "left_shoulder": 10,
        "right_wrist": 15,
    },
    "h36m17": {"nose": 9, "head": 10, "left_shoulder": 11, "right_wrist": 16},
    "coco17": {
        "nose": 0,
        "left_eye": 1,
        "right_ear": 4,
        "left_shoulder": 5,
        "left_hip": 11,
        "right_ankle": 16,
    },
    "coco18": {
        "neck": 1,
        "right_shoulder": 2,
        "right_hip": 8,
        "left_ankle": 13,
        "right_eye": 14,
        "left_ear": 17,
    },
    "body25": {
        "pelvis": 8,
        "right_hip": 9,
        "right_eye": 15,
        "left_big_toe": 19,
        "left_heel": 21,
        "right_heel": 24,
    },
    "body25b": {
        "left_shoulder": 5,
        "neck": 17,
        "head_top": 18,
        "left_big_toe": 19,
        "left_heel": 21,
        "right_heel": 24,
    },
    "halpe26": {
        "head": 17,
        "neck": 18,
        "pelvis": 19,
        "right_big_toe": 21,
        "left_small_toe": 22,
        "right_heel": 25,
    },
    "smpl24": {"left_hip": 1, "neck": 12, "head": 15, "left_shoulder": 16, "right_hand": 23},
    "lsp14": {
        "right_ankle": 0,
        "left_hip": 3,
        "right_wrist": 6,
        "left_wrist": 11,
        "neck": 12,
        "head": 13,
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_has_its_published_joints(name):
    skeleton = Skeleton.named(name)
    count_in_name = int(name.removesuffix("b")[-2:])
    assert len(skeleton) == count_in_name
    for joint, index in PUBLISHED_INDICES[name].items():
        assert skeleton.index(joint) == index


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layouts_edges_are_a_tree(name):
    skeleton = Skeleton.named(name)
    assert nx.is_tree(nx.Graph(skeleton.edge_index.T.tolist()))
    assert skeleton.edge_index.shape == (2, 2 * (len(skeleton) - 1))


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_comes_back_from_networkx(name):
    skeleton = Skeleton.named(name)
    tree = skeleton.to_networkx()
    assert Skeleton.from_networkx(tree) == skeleton

    root = skeleton.names[skeleton.parents.index(-1)]
    assert Skeleton.from_networkx(tree.to_undirected(), root) == skeleton


def test_published_parents():
    assert Skeleton.named("h36m16").parents == (-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 8, 10, 11, 8, 13, 14)
    assert Skeleton.named("smpl24").parents[9:18] == (6, 7, 8, 9, 9, 9, 12, 13, 14)


@pytest.mark.parametrize("source", LAYOUTS)
@pytest.mark.parametrize("target", LAYOUTS)
def test_conversion_goes_by_name(source, target):
    source, target = Skeleton.named(source), Skeleton.named(target)
    points = torch.randn(2, len(source), 3)
    converted = source.convert(points, target)

    for name in set(source.names) & set(target.names):
        assert torch.equal(converted[:, target.index(name)], points[:, source.index(name)])
    for name in {"pelvis", "neck", "thorax"} & set(target.names):
        assert converted[:, target.index(name)].isfinite().all()


def random_coco_keypoints():
    return np.random.default_rng(0).uniform(0.1, 1, (17, 3))


def test_a_derived_joint_has_the_mean_position_and_the_least_confidence():
    keypoints = random_coco_keypoints()
    hips = keypoints[[COCO.index("left_hip"), COCO.index("right_hip")]]
    shoulders = keypoints[[COCO.index("left_shoulder"), COCO.index("right_shoulder")]]

    h36m = Skeleton.named("h36m17")
    converted = COCO.convert(keypoints, h36m, confidence=True)
    pelvis = converted[h36m.index("pelvis")]
    np.testing.assert_allclose(pelvis, [*hips[:, :2].mean(0), hips[:, 2].min()])
    spine = converted[h36m.index("spine")]
    np.testing.assert_allclose(spine[:2], np.vstack([shoulders, hips])[:, :2].mean(0))


def test_a_joint_that_cannot_be_derived_is_missing():
    keypoints = random_coco_keypoints()
    keypoints[COCO.index("left_hip")] = 0  # how OpenPose writes a missing joint

    body25 = Skeleton.named("body25")
    converted = COCO.convert(keypoints, body25, confidence=True)
    for name in ("pelvis", "left_big_toe"):
        np.testing.assert_equal(converted[body25.index(name)], [np.nan, np.nan, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Skeleton.named("coco"), "choose from h36m16"),
        (lambda: Skeleton("abc", [-1, 2, 1]), "one tree"),
        (lambda: Skeleton("ab", [-1, -1]), "one tree"),
        (lambda: Skeleton("ab", [-1, 7]), "one tree"),
        (lambda: Skeleton("aa", [-1, 0]), "repeated"),
        (lambda: Skeleton("ab", [-1]), "2 names but 1 parents"),
        (lambda: Skeleton.from_networkx(nx.cycle_graph(3)), "must be a tree"),
        (lambda: COCO.convert(torch.zeros(18, 2), "h36m17"), r"\[\.\.\., 17, C\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
