"""File formats, one a module."""

from meshgraph.io.bvh import Animation, read_bvh, write_bvh
from meshgraph.io.keypoints import Keypoints, read_keypoints
from meshgraph.io.mesh import read_mesh, write_mesh

__all__ = [
    "Animation",
    "Keypoints",
    "read_bvh",
    "read_keypoints",
    "read_mesh",
    "write_bvh",
    "write_mesh",
]
