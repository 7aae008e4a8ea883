"""Loads the body that ``scripts/bake_body.py`` baked into the package."""

import json
from pathlib import Path

from safetensors import safe_open
from torch import Tensor

from meshgraph.geometry import VertexMap
from meshgraph.graphs.rig import Rig
from meshgraph.graphs.skeleton import Skeleton

BODY_FILE = Path(__file__).parents[1] / "assets" / "body.safetensors"


def load_bundled() -> tuple[Tensor, Tensor, Rig]:
    """The vertices, faces and rig."""
    with safe_open(BODY_FILE, "pt") as file:
        about = json.loads(file.metadata()["body"])
        arrays = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    skeleton, vertices = Skeleton(about["joints"], about["parents"]), arrays["vertices"]

    def matrix(name: str, columns: int) -> Tensor:
        return VertexMap(
            arrays[f"{name}.index"].long(), arrays[f"{name}.weight"], columns
        ).to_dense()

    rig = Rig(
        skeleton,
        arrays["joints"],
        matrix("skinning", len(skeleton)),
        matrix("regressor", len(vertices)),
        arrays["shapes"].float(),
        arrays["joint_shapes"],
        keypoints=dict(zip(about["keypoints"], matrix("keypoints", len(vertices)), strict=True)),
    )
    return vertices, arrays["faces"].long(), rig
