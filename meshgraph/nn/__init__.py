"""Layers. A graph layer takes ``[N, C]``, ``[B, N, C]`` over one graph, and a PyG ``Batch``."""

from meshgraph.nn.conv.body_sparse_attention import BodySparseAttention
from meshgraph.nn.conv.semantic_graph_attention import SemanticGraphAttention
from meshgraph.nn.conv.semantic_graph_conv import SemanticGraphConv
from meshgraph.nn.conv.sparse_gat_conv import SparseGATConv
from meshgraph.nn.conv.sparse_gatv2_conv import SparseGATv2Conv
from meshgraph.nn.conv.sparse_transformer_conv import SparseTransformerConv
from meshgraph.nn.fusion.acceleration import accelerate
from meshgraph.nn.tucker.factorization import factorize
from meshgraph.nn.tucker.factorization_report import factorization_report
from meshgraph.nn.tucker.tucker_conv import TuckerConv2d, tucker_ranks
from meshgraph.nn.vision.attention_augmented_conv import AttentionAugmentedConv2d
from meshgraph.nn.vision.deformable_mesh_attention import DeformableMeshAttention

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
