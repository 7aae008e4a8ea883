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
        metadata = json.loads(file.metadata()["body"])
        arrays = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118

    def dense_matrix(name: str, num_columns: int) -> Tensor:
        """Sparse matrices are stored as the two buffers of a ``VertexMap``."""
        index = arrays[f"{name}.index"].long()
        return VertexMap(index, arrays[f"{name}.weight"], num_columns).to_dense()

    vertices = arrays["vertices"]
    skeleton = Skeleton(metadata["joints"], metadata["parents"])
    keypoint_rows = dense_matrix("keypoints", len(vertices))
    rig = Rig(
        skeleton=skeleton,
        joints=arrays["joints"],
        skinning=dense_matrix("skinning", len(skeleton)),
        regressor=dense_matrix("regressor", len(vertices)),
        shapes=arrays["shapes"].float(),
        joint_shapes=arrays["joint_shapes"],
        keypoints=dict(zip(metadata["keypoints"], keypoint_rows, strict=True)),
    )
    return vertices, arrays["faces"].long(), rig
