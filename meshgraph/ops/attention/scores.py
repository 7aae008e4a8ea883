r"""The ways to score an edge :math:`j \to i`, from source :math:`j` to target :math:`i`.

A caller describes its score with one of three records. Their ``terms`` method checks the record
against the query and the shape ``[..., E, H]`` of the weights, and gives what the backends take.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.attention.checks import checked_term
from meshgraph.ops.runtime.memory import accumulator_dtype

# The kinds of score, as custom ops and kernels know them. Each kernel is compiled for one kind.
DOT = 0
GAT = 1
GAT_V2 = 2

# The rows of the learned ``vectors``. GAT has two, and GATv2 one.
QUERY_VECTOR = 0
KEY_VECTOR = 1
GAT_V2_VECTOR = 0


class ScoreTerms(NamedTuple):
    """Any score in one form. The fields are those of ``records.Inputs``."""

    kind: int
    factor: float
    bias: Tensor | None = None
    vectors: Tensor | None = None
    edge_features: Tensor | None = None


class DotProductScore(NamedTuple):
    r""":math:`\mathrm{scale} \cdot q_i^\top k_j + b_{ji}`."""

    scale: float | None = None
    """``C ** -0.5`` by default."""
    bias: Tensor | None = None
    """Broadcasts to ``[..., E, H]``."""

    def terms(self, query: Tensor, weights_shape: tuple[int, ...]) -> ScoreTerms:
        scale = 1 / math.sqrt(query.shape[-1]) if self.scale is None else float(self.scale)
        return ScoreTerms(DOT, scale, _checked_bias(self.bias, query, weights_shape))


class GATScore(NamedTuple):
    r""":math:`\operatorname{LeakyReLU}(a_q^\top q_i + a_k^\top k_j + b_{ji})`.

    The keys must be the values.
    """

    query_vector: Tensor
    """``[1, H, C]``: PyG's ``att_dst``."""
    key_vector: Tensor
    """``[1, H, C]``: PyG's ``att_src``."""
    negative_slope: float
    bias: Tensor | None = None
    """Broadcasts to ``[..., E, H]``."""

    def terms(self, query: Tensor, weights_shape: tuple[int, ...]) -> ScoreTerms:
        vectors = torch.cat([self.query_vector, self.key_vector])
        bias = _checked_bias(self.bias, query, weights_shape)
        vectors = _checked_vectors(vectors, query, count=2)
        return ScoreTerms(GAT, float(self.negative_slope), bias, vectors)


class GATv2Score(NamedTuple):
    r""":math:`a^\top \operatorname{LeakyReLU}(q_i + k_j + e_{ji})`. The keys must be the values."""

    vector: Tensor
    """``[1, H, C]``: PyG's ``att``."""
    negative_slope: float
    edge_features: Tensor | None = None
    """Broadcasts to ``[..., E, H, C]``."""

    def terms(self, query: Tensor, weights_shape: tuple[int, ...]) -> ScoreTerms:
        vectors = _checked_vectors(self.vector, query, count=1)
        features = self.edge_features
        if features is not None:
            shape = (*weights_shape, query.shape[-1])
            features = checked_term("edge_features", features, shape, query.dtype, query.device)
        slope = float(self.negative_slope)
        return ScoreTerms(GAT_V2, slope, vectors=vectors, edge_features=features)


type Score = DotProductScore | GATScore | GATv2Score


def _checked_bias(bias: Tensor | None, query: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    if bias is None:
        return None
    return checked_term("bias", bias, shape, accumulator_dtype(query.dtype), query.device)


def _checked_vectors(vectors: Tensor, query: Tensor, count: int) -> Tensor:
    shape = (count, *query.shape[-2:])
    return checked_term("vectors", vectors, shape, accumulator_dtype(query.dtype), query.device)
