"""Reads and writes animations, keypoints, meshes, pictures and videos."""

from meshgraph.io.bvh import Animation, read_bvh, write_bvh
from meshgraph.io.images import read_image
from meshgraph.io.keypoints import Keypoints, read_keypoints
from meshgraph.io.mesh import read_mesh, write_mesh
from meshgraph.io.video import Video

__all__ = [
    "Animation",
    "Keypoints",
    "Video",
    "read_bvh",
    "read_image",
    "read_keypoints",
    "read_mesh",
    "write_bvh",
    "write_mesh",
]
