"""Graph layers. Each takes ``[N, C]``, ``[B, N, C]`` over one shared graph, and a PyG ``Batch``."""

from meshgraph.nn.body_sparse_attention import BodySparseAttention
from meshgraph.nn.deformable_mesh_attention import DeformableMeshAttention
from meshgraph.nn.semantic_graph_attention import SemanticGraphAttention
from meshgraph.nn.semantic_graph_conv import SemanticGraphConv
from meshgraph.nn.sparse_transformer_conv import SparseTransformerConv

__all__ = [
    "BodySparseAttention",
    "DeformableMeshAttention",
    "SemanticGraphAttention",
    "SemanticGraphConv",
    "SparseTransformerConv",
]
