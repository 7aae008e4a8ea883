"""Body meshes and skeletons as graphs, with fused attention for PyTorch Geometric."""

__version__ = "0.1.0"
