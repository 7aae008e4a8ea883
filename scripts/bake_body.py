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

NUM_SAMPLES = 512
NUM_SHAPES = 10
# The range of each of Anny's phenotypes that is sampled.
ADULTS = {
    "gender": (0.0, 1.0),
    "age": (0.67, 1.0),
    "muscle": (0.0, 1.0),
    "weight": (0.0, 1.0),
    "height": (0.15, 0.6),
    "proportions": (0.0, 1.0),
}

# Our names for the bones of Anny's CMU rig.
TRUNK_BONES = {
    "Hips": "pelvis",
    "LowerBack": "spine1",
    "Spine": "spine2",
    "Spine1": "spine3",
    "Neck": "neck",
    "Neck1": "upper_neck",
    "Head": "head",
}
LIMB_BONES = {
    "HipJoint": "pelvis",
    "UpLeg": "hip",
    "Leg": "knee",
    "Foot": "ankle",
    "ToeBase": "foot",
    "Shoulder": "collar",
    "Arm": "shoulder",
    "ForeArm": "elbow",
    "Hand": "wrist",
    "Thumb": "thumb",
    "FingerBase": "hand",
    "HandFinger1": "fingers",
}
SIDE_PREFIXES = {"Left": "left", "L": "left", "Right": "right", "R": "right"}

# For fitting the joints' regressor:
POSE_STD = 0.4  # radians: the standard deviation of the random rotation vectors
NUM_CANDIDATES = 600  # a joint is regressed from this many nearest vertices at most
DISTANCE_PENALTY = 0.02
SUM_PENALTY = 10.0


def joint_name(bone: str) -> str:
    """Our name for one of Anny's bones, such as ``left_knee`` for ``LeftLeg``."""
    if bone in TRUNK_BONES:
        return TRUNK_BONES[bone]
    for prefix, side in SIDE_PREFIXES.items():
        if bone.startswith(prefix):
            return f"{side}_{LIMB_BONES[bone.removeprefix(prefix)]}"
    raise KeyError(bone)


def sample_adults(model: anny.Anny) -> tuple[Tensor, Tensor]:
    """Rest vertices and joints: Y up, facing +Z, with the pelvis at the origin."""
    generator = torch.Generator().manual_seed(0)
    phenotypes = {
        name: torch.empty(NUM_SAMPLES, dtype=torch.float64).uniform_(*limits, generator=generator)
        for name, limits in ADULTS.items()
    }
    output = model(phenotype_kwargs=phenotypes)

    pelvis = output["rest_bone_heads"][:, :1]
    z_up_to_y_up = torch.tensor([[1, 0, 0], [0, 0, -1], [0, 1, 0]], dtype=torch.float64)
    vertices = (output["rest_vertices"] - pelvis) @ z_up_to_y_up
    joints = (output["rest_bone_heads"] - pelvis) @ z_up_to_y_up
    return vertices, joints


def principal_components(vertices: Tensor) -> Tensor:
    """``[S, samples]``: the sample weights that give one standard deviation of each component."""
    centred = (vertices - vertices.mean(0)).flatten(1)
    scores = torch.linalg.svd(centred, full_matrices=False).U[:, :NUM_SHAPES]
    signs = scores[0].sign()  # the SVD's signs are arbitrary
    return (scores * signs / NUM_SAMPLES**0.5).T


def fit_regressor(vertices: Tensor, joints: Tensor, skinning: Tensor, parents: list[int]) -> Tensor:
    """A few non-negative weights for each joint that place it in every sampled shape and pose."""
    generator = torch.Generator().manual_seed(1)
    rotvecs = POSE_STD * torch.randn(joints.shape, generator=generator).double()
    rotations, posed_joints = forward_kinematics(roma.rotvec_to_rotmat(rotvecs), joints, parents)
    posed = linear_blend_skinning(vertices, skinning, joints, rotations, posed_joints)

    distances = torch.cdist(joints.mean(0), vertices.mean(0))
    regressor = torch.zeros_like(distances)
    for joint, distance in enumerate(distances):
        candidates = distance.argsort()[:NUM_CANDIDATES]
        offsets = posed[:, candidates] - posed_joints[:, joint : joint + 1]

        # The equations: the offsets cancel, far vertices have little weight, and weights sum to 1.
        offset_rows = offsets.mT.flatten(0, 1) / NUM_SAMPLES**0.5
        distance_row = DISTANCE_PENALTY * distance[candidates]
        sum_row = torch.full((len(candidates),), SUM_PENALTY)
        matrix = torch.vstack([offset_rows, distance_row, sum_row])
        targets = np.zeros(len(matrix))
        targets[-1] = SUM_PENALTY

        weights, _ = scipy.optimize.nnls(matrix.numpy(), targets)
        regressor[joint, candidates] = torch.from_numpy(weights)
    return regressor


def pack_sparse(name: str, matrix: Tensor, min_weight: float) -> dict[str, Tensor]:
    """The arrays that store ``matrix`` without its small entries, with rows that sum to 1."""
    matrix = matrix * (matrix >= min_weight)
    matrix = matrix / matrix.sum(1, keepdim=True)
    packed = VertexMap.from_scipy(scipy.sparse.csr_array(matrix.numpy()), torch.float32)
    return {f"{name}.index": packed.index.short(), f"{name}.weight": packed.weight}


@torch.no_grad()
def main() -> None:
    model = anny.Anny(rig="cmu_mb", skinning_method="lbs")
    parents = list(model.bone_parents)
    vertices, joints = sample_adults(model)
    components = principal_components(vertices)

    skinning = torch.zeros(vertices.shape[1], len(parents), dtype=torch.float64)
    skinning.scatter_add_(1, model.vertex_bone_indices, model.vertex_bone_weights)
    regressor = fit_regressor(vertices, joints, skinning, parents)
    keypoints = anny.KeypointsRegressor.coco(model)

    arrays = {
        "vertices": vertices.mean(0).float(),
        "faces": model.faces.short(),
        "joints": joints.mean(0).float(),
        "shapes": torch.tensordot(components, vertices, dims=1).half(),
        "joint_shapes": torch.tensordot(components, joints, dims=1).float(),
        # A lower min_weight would keep stray skinning weights that tie one hand to the other.
        **pack_sparse("skinning", skinning, min_weight=1e-3),
        **pack_sparse("regressor", regressor, min_weight=1e-3),
        **pack_sparse("keypoints", keypoints.regression_weights, min_weight=1e-4),
    }
    metadata = {
        "source": f"Anny {anny.__version__} by NAVER, from MakeHuman's CC0 assets",
        "joints": [joint_name(bone) for bone in model.bone_labels],
        "parents": parents,
        "keypoints": keypoints.labels,
    }
    arrays = {name: array.contiguous() for name, array in arrays.items()}
    save_file(arrays, BODY_FILE, metadata={"body": json.dumps(metadata)})
    print(f"wrote {BODY_FILE}: {BODY_FILE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
