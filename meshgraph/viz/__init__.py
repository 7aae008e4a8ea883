"""Pictures for people. Nothing here needs a display or OpenGL."""

from meshgraph.viz.mesh import save_mesh_panels

__all__ = ["save_mesh_panels"]
