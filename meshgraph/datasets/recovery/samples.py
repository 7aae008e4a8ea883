"""One labelled person in a picture, as each source of mesh recovery's data gives them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from meshgraph.datasets.coco import COCO17
from meshgraph.geometry.crops import Crop
from meshgraph.graphs import Body, Skeleton

LABELS = Skeleton((*COCO17.names, "neck", "head"), (*COCO17.parents, 0, 0))
"""The joints that a sample has labels for: ``coco17``, then the two that ``lsp14`` adds."""

HIPS = [LABELS.index("left_hip"), LABELS.index("right_hip")]


class Sample(NamedTuple):
    """One person in a picture. Joints are those of ``coco17``, then the neck and the head."""

    image: Image.Image
    crop: Crop
    """Their box, with its long side as the side."""
    keypoints: np.ndarray
    """``[19, 3]``: pixels, and above 0 if labelled."""
    joints: np.ndarray | None = None
    """``[19, 4]``: metres in camera axes, and above 0 if labelled."""
    vertices: np.ndarray | None = None
    """``[N, 3]``, in the same axes."""


def in_label_order(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """``[19, C]`` from the rows ``[J, C]`` of joints with these names. Other joints get zeros."""
    rows = dict(zip(names, np.nan_to_num(np.asarray(values, float)), strict=True))
    unlabelled = np.zeros(values.shape[-1])
    return np.stack([rows.get(name, unlabelled) for name in LABELS.names])


def regressed_joints(body: Body, vertices: np.ndarray) -> np.ndarray:
    """``[19, 4]``: the body's joints on these vertices, as a :class:`Sample` holds them."""
    # A product in NumPy would wake its own threads, which then spin against PyTorch's.
    joints = (body.regressor @ torch.tensor(vertices).to(body.regressor)).numpy()
    labelled = np.ones(len(joints))
    return in_label_order(np.column_stack([joints, labelled]), body.skeleton.names)
