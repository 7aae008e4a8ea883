"""Geometry on plain tensors: vertices ``[..., N, 3]`` and triangles ``[F, 3]``."""

from meshgraph.geometry.kinematics import forward_kinematics, linear_blend_skinning
from meshgraph.geometry.laplacian import cotangent_laplacian, taubin_smooth
from meshgraph.geometry.resampling import Level, VertexMap, decimate
from meshgraph.geometry.triangles import mesh_edges, vertex_normals

__all__ = [
    "Level",
    "VertexMap",
    "cotangent_laplacian",
    "decimate",
    "forward_kinematics",
    "linear_blend_skinning",
    "mesh_edges",
    "taubin_smooth",
    "vertex_normals",
]
