"""Bakes ``meshgraph/assets/body.safetensors`` from Anny, keeping Anny's vertex numbering.

    pip install -e . anny==0.6.2 && python scripts/bake_body.py

The template is the mean of sampled adults, and the shape directions are their principal components.
"""

import json

import anny
import numpy as np
import roma
import scipy.optimize
import scipy.sparse
import torch
from safetensors.torch import save_file
from torch import Tensor

from meshgraph.geometry import VertexMap, forward_kinematics, linear_blend_skinning
from meshgraph.graphs.bundled import BODY_FILE

SAMPLES, DIRECTIONS = 512, 10
ADULTS = {
    "gender": (0.0, 1.0),
    "age": (0.67, 1.0),
    "muscle": (0.0, 1.0),
    "weight": (0.0, 1.0),
    "height": (0.15, 0.6),
    "proportions": (0.0, 1.0),
}
TRUNK = {"Hips": "pelvis", "LowerBack": "spine1", "Spine": "spine2", "Spine1": "spine3"}
TRUNK |= {"Neck": "neck", "Neck1": "upper_neck", "Head": "head"}
LIMBS = {"HipJoint": "pelvis", "UpLeg": "hip", "Leg": "knee", "Foot": "ankle", "ToeBase": "foot"}
LIMBS |= {"Shoulder": "collar", "Arm": "shoulder", "ForeArm": "elbow", "Hand": "wrist"}
LIMBS |= {"Thumb": "thumb", "FingerBase": "hand", "HandFinger1": "fingers"}
NAMES = TRUNK | {
    prefix + bone: f"{side.lower()}_{name}"
    for side in ("Left", "Right")
    for prefix in (side, side[0])
    for bone, name in LIMBS.items()
}


def sample_adults(model: anny.Anny) -> tuple[Tensor, Tensor]:
    """Rest vertices and joints: Y up, facing +Z, with the pelvis at the origin."""
    generator = torch.Generator().manual_seed(0)
    phenotypes = {
        name: torch.empty(SAMPLES, dtype=torch.float64).uniform_(*limits, generator=generator)
        for name, limits in ADULTS.items()
    }
    output = model(phenotype_kwargs=phenotypes)
    pelvis = output["rest_bone_heads"][:, :1]
    turn = torch.tensor([[1, 0, 0], [0, 0, -1], [0, 1, 0]], dtype=torch.float64)
    return (output["rest_vertices"] - pelvis) @ turn, (output["rest_bone_heads"] - pelvis) @ turn


def fit_regressor(vertices: Tensor, joints: Tensor, skinning: Tensor, parents: list[int]) -> Tensor:
    """A few non-negative weights for each joint that place it in every sampled shape and pose."""
    rotvecs = 0.4 * torch.randn(joints.shape, generator=torch.Generator().manual_seed(1)).double()
    rotations, posed_joints = forward_kinematics(roma.rotvec_to_rotmat(rotvecs), joints, parents)
    posed = linear_blend_skinning(vertices, skinning, joints, rotations, posed_joints)
    distances = torch.cdist(joints.mean(0), vertices.mean(0))
    regressor = torch.zeros_like(distances)
    for joint, distance in enumerate(distances):
        near = distance.argsort()[:600]
        errors = (posed[:, near] - posed_joints[:, joint : joint + 1]).mT.flatten(0, 1)
        prefer_near, sum_to_one = 0.02 * distance[near], torch.full((len(near),), 10.0)
        rows = torch.vstack([errors / SAMPLES**0.5, prefer_near, sum_to_one])
        wanted = np.append(np.zeros(len(rows) - 1), 10.0)
        regressor[joint, near] = torch.from_numpy(scipy.optimize.nnls(rows.numpy(), wanted)[0])
    return regressor


def sparse(name: str, matrix: Tensor, least: float) -> dict[str, Tensor]:
    """A matrix without its entries below ``least``, with rows that sum to 1."""
    matrix = matrix * (matrix >= least)
    rows = scipy.sparse.csr_array((matrix / matrix.sum(1, keepdim=True)).numpy())
    packed = VertexMap.from_scipy(rows, torch.float32)
    return {f"{name}.index": packed.index.short(), f"{name}.weight": packed.weight}


@torch.no_grad()
def main() -> None:
    model = anny.Anny(rig="cmu_mb", skinning_method="lbs")
    parents = list(model.bone_parents)
    vertices, joints = sample_adults(model)
    scores = torch.linalg.svd((vertices - vertices.mean(0)).flatten(1), full_matrices=False).U
    scores = scores[:, :DIRECTIONS] * scores[0, :DIRECTIONS].sign() / SAMPLES**0.5
    skinning = torch.zeros(vertices.shape[1], len(parents), dtype=torch.float64)
    skinning.scatter_add_(1, model.vertex_bone_indices, model.vertex_bone_weights)
    keypoints = anny.KeypointsRegressor.coco(model)
    arrays = {
        "vertices": vertices.mean(0).float(),
        "faces": model.faces.short(),
        "joints": joints.mean(0).float(),
        "shapes": torch.tensordot(scores.T, vertices, 1).half(),
        "joint_shapes": torch.tensordot(scores.T, joints, 1).float(),
        **sparse("skinning", skinning, 1e-3),  # a smaller weight ties one hand to the other
        **sparse("regressor", fit_regressor(vertices, joints, skinning, parents), 1e-3),
        **sparse("keypoints", keypoints.regression_weights, 1e-4),
    }
    about = {
        "source": f"Anny {anny.__version__} by NAVER, from MakeHuman's CC0 assets",
        "joints": [NAMES[label] for label in model.bone_labels],
        "parents": parents,
        "keypoints": keypoints.labels,
    }
    save_file(
        {k: v.contiguous() for k, v in arrays.items()}, BODY_FILE, {"body": json.dumps(about)}
    )
    print(f"wrote {BODY_FILE}: {BODY_FILE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
