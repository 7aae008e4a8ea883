"""The arguments of the edge kernels: the tensors of ``records`` as views, or ``None``."""

from typing import NamedTuple

import triton.language as tl

from meshgraph.ops.runtime.gpu.access import View

# The columns of a target's statistics.
TOP = tl.constexpr(0)  # its highest score
NORMALIZER = tl.constexpr(1)  # one over its softmax's denominator
QUERY_TERM = tl.constexpr(2)  # for GAT, the query's term of the scores


class InputViews(NamedTuple):
    """What every pass reads."""

    query: View
    key: View
    value: View
    bias: View | None
    keep: View | None
    vectors: View | None
    edge_features: View | None
    factor: float
    keep_scale: float
    end: None = None
    """Unused. It works around a Triton bug: see ``View``."""


class ResultViews(NamedTuple):
    """What the forward pass writes."""

    out: View
    weights: View | None
    statistics: View | None


class GradientViews(NamedTuple):
    """What the backward passes work on. Unless it says otherwise, a field is a gradient."""

    # They read these.
    out: View
    weights: View | None
    statistics: View
    """Not a gradient: the softmax statistics that the forward pass wrote."""

    # They write these.
    means: View
    """For each target, the weighted mean of its weights' gradients."""
    query: View | None
    """``None`` if the query is the value, whose gradient then takes both."""
    key: View | None
    value: View
    bias: View | None
    vectors: View | None
    """A row for each task, to be summed."""
    edge_features: View | None
    end: None = None
    """Unused. It works around a Triton bug: see ``View``."""
