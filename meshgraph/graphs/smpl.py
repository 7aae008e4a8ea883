"""Reads the models of the SMPL family."""

import os
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from meshgraph.geometry.triangles import check_mesh
from meshgraph.graphs.rig import Rig
from meshgraph.graphs.skeleton import Skeleton
from meshgraph.pickles import read_arrays

_REQUIRED = ("v_template", "f", "weights", "J_regressor", "kintree_table")
_FINGERS = [
    f"{side}_{finger}{knuckle}"
    for side in ("left", "right")
    for finger in ("index", "middle", "pinky", "ring", "thumb")
    for knuckle in (1, 2, 3)
]


def _joint_names(count: int) -> list[str]:
    smpl = list(Skeleton.named("smpl24").names)
    families = (smpl, smpl[:22] + _FINGERS, [*smpl[:22], "jaw", "left_eye", "right_eye", *_FINGERS])
    return next((f for f in families if len(f) == count), [f"joint{i}" for i in range(count)])


def _floats(arrays: dict[str, Any], key: str, *shape: int) -> Tensor:
    """The array under ``key``, which must have ``shape``; -1 stands for any length."""
    array = arrays[key]
    fits = np.ndim(array) == len(shape) and all(
        wanted in (-1, found) for wanted, found in zip(shape, np.shape(array), strict=True)
    )
    if not fits:
        wanted = ["any" if size < 0 else size for size in shape]
        raise ValueError(f"{key} should have shape {wanted}, but has {list(np.shape(array))}")
    tensor = torch.from_numpy(
        np.array(array.toarray() if scipy.sparse.issparse(array) else array, "f4")
    )
    if not tensor.isfinite().all():
        raise ValueError(f"{key} holds NaN or infinity")
    return tensor


def _build(arrays: dict[str, Any]) -> tuple[Tensor, Tensor, Rig]:
    if missing := [key for key in _REQUIRED if key not in arrays]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    vertices, faces = (
        _floats(arrays, "v_template", -1, 3),
        torch.from_numpy(np.array(arrays["f"], "i8")),
    )
    check_mesh(vertices, faces)
    parents = [-1, *_floats(arrays, "kintree_table", 2, -1)[0, 1:].long().tolist()]
    count, joints = len(vertices), len(parents)
    regressor = _floats(arrays, "J_regressor", joints, count)
    arrays.setdefault("shapedirs", np.zeros((count, 3, 0)))
    shapes = _floats(arrays, "shapedirs", count, 3, -1).permute(2, 0, 1).contiguous()
    correctives = None
    if "posedirs" in arrays:
        correctives = (
            _floats(arrays, "posedirs", count, 3, 9 * (joints - 1)).permute(2, 0, 1).contiguous()
        )
    skeleton, skinning = (
        Skeleton(_joint_names(joints), parents),
        _floats(arrays, "weights", count, joints),
    )
    rig = Rig(
        skeleton, regressor @ vertices, skinning, regressor, shapes, regressor @ shapes, correctives
    )
    return vertices, faces, rig


def load_smpl(path: str | os.PathLike[str]) -> tuple[Tensor, Tensor, Rig]:
    """The vertices, faces and rig of a SMPL, SMPL-H or SMPL-X file."""
    arrays = read_arrays(path, (*_REQUIRED, "shapedirs", "posedirs"))
    try:
        return _build(arrays)
    except (ValueError, IndexError, TypeError) as error:
        raise ValueError(f"{path} is not a SMPL model: {error}") from error
