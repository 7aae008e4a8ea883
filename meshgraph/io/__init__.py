"""File formats, one a module."""

from meshgraph.io.mesh import read_mesh, write_mesh

__all__ = ["read_mesh", "write_mesh"]
