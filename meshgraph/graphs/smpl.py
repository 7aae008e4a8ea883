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
_OPTIONAL = ("shapedirs", "posedirs")
_ANY = -1  # in an expected shape, matches any size

_FINGERS = [
    f"{side}_{finger}{knuckle}"
    for side in ("left", "right")
    for finger in ("index", "middle", "pinky", "ring", "thumb")
    for knuckle in (1, 2, 3)
]


def _joint_names(count: int) -> list[str]:
    """The joint names of the SMPL variant that has ``count`` joints, or else numbered names."""
    smpl = list(Skeleton.named("smpl24").names)
    without_hands = [name for name in smpl if name not in ("left_hand", "right_hand")]
    smpl_h = [*without_hands, *_FINGERS]
    smpl_x = [*without_hands, "jaw", "left_eye", "right_eye", *_FINGERS]
    for names in (smpl, smpl_h, smpl_x):
        if len(names) == count:
            return names
    return [f"joint{joint}" for joint in range(count)]


def _has_shape(array: Any, shape: tuple[int, ...]) -> bool:
    if np.ndim(array) != len(shape):
        return False
    return all(size in (_ANY, found) for size, found in zip(shape, np.shape(array), strict=True))


def _read_floats(arrays: dict[str, Any], key: str, shape: tuple[int, ...]) -> Tensor:
    """The array under ``key``, which must have ``shape`` and be finite."""
    array = arrays[key]
    if not _has_shape(array, shape):
        expected = ["any" if size == _ANY else size for size in shape]
        raise ValueError(f"{key} should have shape {expected}, but has {list(np.shape(array))}")

    if scipy.sparse.issparse(array):
        array = array.toarray()
    tensor = torch.from_numpy(np.array(array, np.float32))
    if not tensor.isfinite().all():
        raise ValueError(f"{key} holds NaN or infinity")
    return tensor


def _read_blend_shapes(arrays: dict[str, Any], key: str, num_vertices: int, count: int) -> Tensor:
    """``[count, N, 3]``, which the file holds as ``[N, 3, count]``."""
    return _read_floats(arrays, key, (num_vertices, 3, count)).permute(2, 0, 1).contiguous()


def _read_rig(arrays: dict[str, Any], vertices: Tensor) -> Rig:
    parents = _read_floats(arrays, "kintree_table", (2, _ANY))[0].long().tolist()
    parents = [-1, *parents[1:]]  # the file stores the root's -1 as an unsigned integer
    num_joints = len(parents)
    num_vertices = len(vertices)
    regressor = _read_floats(arrays, "J_regressor", (num_joints, num_vertices))

    shapes = vertices.new_zeros(0, num_vertices, 3)
    if "shapedirs" in arrays:
        shapes = _read_blend_shapes(arrays, "shapedirs", num_vertices, count=_ANY)

    correctives = None
    if "posedirs" in arrays:
        num_features = 9 * (num_joints - 1)  # the rotation matrices of all joints but the root
        correctives = _read_blend_shapes(arrays, "posedirs", num_vertices, count=num_features)

    return Rig(
        skeleton=Skeleton(_joint_names(num_joints), parents),
        joints=regressor @ vertices,
        skinning=_read_floats(arrays, "weights", (num_vertices, num_joints)),
        regressor=regressor,
        shapes=shapes,
        joint_shapes=regressor @ shapes,
        correctives=correctives,
    )


def _read_model(arrays: dict[str, Any]) -> tuple[Tensor, Tensor, Rig]:
    missing = [key for key in _REQUIRED if key not in arrays]
    if missing:
        raise ValueError(f"it lacks {', '.join(missing)}")

    vertices = _read_floats(arrays, "v_template", (_ANY, 3))
    faces = torch.from_numpy(np.array(arrays["f"], np.int64))
    check_mesh(vertices, faces)
    return vertices, faces, _read_rig(arrays, vertices)


def load_smpl(path: str | os.PathLike[str]) -> tuple[Tensor, Tensor, Rig]:
    """The vertices, faces and rig of a SMPL, SMPL-H or SMPL-X file."""
    arrays = read_arrays(path, _REQUIRED + _OPTIONAL)
    try:
        return _read_model(arrays)
    except (ValueError, IndexError, TypeError) as error:
        raise ValueError(f"{path} is not a SMPL model: {error}") from error
