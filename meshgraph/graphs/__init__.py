"""Skeletons and bodies, and the PyG graphs made from them."""

from meshgraph.graphs.body import Body
from meshgraph.graphs.rig import Posed, Rig
from meshgraph.graphs.skeleton import Skeleton
from meshgraph.graphs.transforms import MeshToGraph, ReorderNodes, mesh_graph

__all__ = ["Body", "MeshToGraph", "Posed", "ReorderNodes", "Rig", "Skeleton", "mesh_graph"]
