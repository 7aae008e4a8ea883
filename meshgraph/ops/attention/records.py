"""What the backends of sparse attention take and fill. ``B`` is any batch, which may be absent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from meshgraph.ops.attention.scores import DOT


class Inputs(NamedTuple):
    """A checked call, with every tensor broadcast. Kernels take at most one batch dimension."""

    query: Tensor
    """``[B, targets, H, C]``."""
    key: Tensor
    """``[B, sources, H, C]``."""
    value: Tensor
    """``[B, sources, H, C]``."""
    edge_index: Tensor
    """``[2, E]``."""
    bias: Tensor | None = None
    """``[B, E, H]``."""
    keep: Tensor | None = None
    """``[B, E, H]``: which weights survive dropout."""
    vectors: Tensor | None = None
    """For GAT ``[2, H, C]``, the query's and then the key's. For GATv2 ``[1, H, C]``."""
    edge_features: Tensor | None = None
    """For GATv2, ``[B, E, H, C]``."""
    factor: float = 1.0
    """The scale of a dot product, or the negative slope of the leaky ReLU."""
    keep_scale: float = 1.0
    """The factor on the weights that survive dropout."""
    kind: int = DOT
    """``DOT``, ``GAT`` or ``GAT_V2``."""
    query_is_value: bool = False
    """Whether GAT or GATv2 was given the same tensor as query and as value."""
    return_weights: bool = False
    for_backward: bool = False
    """Whether to compute what the backward pass needs."""
    backend: str = "torch"


_FIRST_OPTION = Inputs._fields.index("factor")


def tensors_and_options(inputs: Inputs) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The tensor fields and the other fields, which ``Inputs(*tensors, *options)`` joins again."""
    return inputs[:_FIRST_OPTION], inputs[_FIRST_OPTION:]


class Results(NamedTuple):
    """What the forward kernels fill. A result that nothing will read is empty.

    For the backward pass the CPU keeps the weights, which spares it a second set of dot products.
    A GPU recomputes them faster than it scatters them, so it keeps only the softmax statistics.
    """

    out: Tensor
    """``[B, targets, H, C]``."""
    weights: Tensor
    """``[B, E, H]``, before dropout."""
    statistics: Tensor
    """``[B, targets, H, 2 or 3]``, of each softmax. ``triton_records`` names the columns."""


class BackwardInputs(NamedTuple):
    """The fields of :class:`Inputs` and three more, since a custom op takes a flat record."""

    query: Tensor
    key: Tensor
    value: Tensor
    edge_index: Tensor
    bias: Tensor | None
    keep: Tensor | None
    vectors: Tensor | None
    edge_features: Tensor | None
    factor: float
    keep_scale: float
    kind: int
    query_is_value: bool
    return_weights: bool
    for_backward: bool
    backend: str

    saved: Tensor
    """From :class:`Results`: the weights on the CPU, and the statistics on a GPU."""
    grad_out: Tensor
    grad_weights: Tensor | None = None


class Gradients(NamedTuple):
    """What the backward kernels fill. The gradient of an absent input is empty.

    Where the key or the query is the value itself, ``value`` gets the sum and the other is empty.
    """

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor
    """The CPU fills it even with no bias, to hand the scores' gradient from pass to pass."""
    vectors: Tensor
    edge_features: Tensor


def with_dense_rows[Record: NamedTuple](record: Record, names: Sequence[str]) -> Record:
    """The record, with a copy of each named tensor whose last stride is not 1, as kernels need."""
    for name in names:
        tensor = getattr(record, name)
        if tensor is not None and tensor.stride(-1) != 1:
            record = record._replace(**{name: tensor.contiguous()})
    return record
