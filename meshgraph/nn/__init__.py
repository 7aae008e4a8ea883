"""Layers. A graph layer takes ``[N, C]``, ``[B, N, C]`` over one graph, and a PyG ``Batch``."""

from meshgraph.nn.acceleration import accelerate
from meshgraph.nn.attention_augmented_conv import AttentionAugmentedConv2d
from meshgraph.nn.body_sparse_attention import BodySparseAttention
from meshgraph.nn.deformable_mesh_attention import DeformableMeshAttention
from meshgraph.nn.factorization import factorize
from meshgraph.nn.factorization_report import factorization_report
from meshgraph.nn.semantic_graph_attention import SemanticGraphAttention
from meshgraph.nn.semantic_graph_conv import SemanticGraphConv
from meshgraph.nn.sparse_gat_conv import SparseGATConv
from meshgraph.nn.sparse_gatv2_conv import SparseGATv2Conv
from meshgraph.nn.sparse_transformer_conv import SparseTransformerConv
from meshgraph.nn.tucker_conv import TuckerConv2d, tucker_ranks

__all__ = [
    "AttentionAugmentedConv2d",
    "BodySparseAttention",
    "DeformableMeshAttention",
    "SemanticGraphAttention",
    "SemanticGraphConv",
    "SparseGATConv",
    "SparseGATv2Conv",
    "SparseTransformerConv",
    "TuckerConv2d",
    "accelerate",
    "factorization_report",
    "factorize",
    "tucker_ranks",
]
