"""Attention by 16 x 16 blocks on tensor cores: ``sparse_attention``'s block backend."""

from meshgraph.ops.block_attention.gradient import block_attention
from meshgraph.ops.block_attention.records import BlockInputs

__all__ = ["BlockInputs", "block_attention"]
