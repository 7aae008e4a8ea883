"""The body that mesh recovery is trained and scored on."""

import os

import numpy as np
import torch

from meshgraph.graphs.body import Body

# Rows of the regressor, whose 17 joints are Human3.6M's.
_RIGHT_HIP = 1
_LEFT_HIP = 4
_LEGS_SWAPPED = [0, 4, 5, 6, 1, 2, 3, *range(7, 17)]
_LSP14_ROWS = [3, 2, 1, 4, 5, 6, 16, 15, 14, 11, 12, 13, 8, 10]


def load_body(
    smpl: str | os.PathLike[str] | None = None, regressor: str | os.PathLike[str] | None = None
) -> Body:
    """The bundled body or a SMPL model, with DeFormer's 14 joints.

    Args:
        smpl: The model's file.
        regressor: ``J_regressor_h36m.npy``, from which published scores take their joints. Its two
            versions differ in which leg comes first; both are read correctly.
    """
    body = Body.default() if smpl is None else Body.from_smpl(smpl)
    if regressor is None:
        return body.with_joints("lsp14")

    rows = torch.from_numpy(np.load(regressor, allow_pickle=False)).float()
    if rows.shape != (17, len(body.vertices)):
        raise ValueError(
            f"{regressor} must have shape [17, {len(body.vertices)}], got {list(rows.shape)}"
        )

    joint_x = rows @ body.vertices[:, 0]
    has_left_leg_first = joint_x[_RIGHT_HIP] > joint_x[_LEFT_HIP]  # left is +X
    if has_left_leg_first:
        rows = rows[_LEGS_SWAPPED]
    return body.with_joints("lsp14", rows[_LSP14_ROWS])
