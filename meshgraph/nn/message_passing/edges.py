"""Turns each of PyG's adjacency formats into a plain ``edge_index``, and weights back."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric import EdgeIndex
from torch_geometric.index import ptr2index
from torch_geometric.typing import SparseTensor

from meshgraph.ops.pattern import AttentionPattern, check_edge_index, own_edges, trusted_version
from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.modes import is_captured, is_eager, is_untraced

type Graph = Any
"""An ``edge_index``, ``EdgeIndex`` or ``AttentionPattern``, or a transposed adjacency matrix as a
``torch.sparse`` tensor or ``torch_sparse.SparseTensor``."""

type LayerOutput = Any
"""A tensor, or on request a pair of it and what :func:`with_weights` gives."""


class Edges(NamedTuple):
    """A graph's edges, in the order in which it stores them."""

    index: Tensor  # type: ignore[assignment]
    """``[2, E]``: sources and targets."""
    values: Tensor | None = None
    """What a sparse matrix holds for each edge."""


class _Conversion(NamedTuple):
    edge_index: Tensor
    version: int | None


# The last conversion of each graph. Returning the same tensor again keeps its cached
# AttentionPattern alive.
_conversions = WeakIdKeyDictionary()


def _reuse_conversion(graph: Graph, edge_index: Tensor, version: int | None = None) -> Tensor:
    """The last conversion of ``graph`` if it still equals ``edge_index``, and otherwise a copy.

    Args:
        version: The version counter of a dense ``graph``. If given, it is compared instead of the
            contents, which avoids synchronising with the device.
    """
    if not is_untraced() or is_captured(edge_index):
        return edge_index

    last = _conversions.get(graph)
    if last is not None and last.edge_index.device == edge_index.device:
        if version is None:
            unchanged = torch.equal(last.edge_index, edge_index)
        else:
            unchanged = version == last.version
        if unchanged:
            return last.edge_index

    with torch.inference_mode(False):  # the copy may be used in training later
        edge_index = edge_index.clone()
    _conversions[graph] = _Conversion(edge_index, version)
    return edge_index


def is_sparse_matrix(graph: Graph) -> bool:
    if isinstance(graph, Tensor):
        return graph.layout != torch.strided
    return isinstance(graph, SparseTensor)


def _matrix_entries(matrix: Tensor | SparseTensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """Rows, columns and values."""
    if isinstance(matrix, SparseTensor):
        return matrix.coo()
    if matrix.layout == torch.sparse_coo:
        (rows, columns), values = probes.uncoalesced_entries(matrix)
        if matrix.is_coalesced():
            values = matrix.values()  # the same, with a gradient
        return rows, columns, values
    if matrix.layout == torch.sparse_csr:
        return ptr2index(matrix.crow_indices()), matrix.col_indices(), matrix.values()
    if matrix.layout == torch.sparse_csc:
        return matrix.row_indices(), ptr2index(matrix.ccol_indices()), matrix.values()
    raise TypeError(f"a sparse adjacency matrix must be COO, CSR or CSC, got {matrix.layout}")


def read_edges(graph: Graph, device: torch.device, flow: str = "source_to_target") -> Edges:
    """The edges of ``graph``, with the sources first whatever the ``flow``.

    A pattern is moved to ``device``; tensors are the caller's to move.
    """
    is_reversed = flow != "source_to_target"
    if is_sparse_matrix(graph):
        if is_reversed:
            raise ValueError(
                "a sparse matrix fixes the flow; transpose it in place of setting flow"
            )
        targets, sources, values = _matrix_entries(graph)
        edge_index = torch.stack([sources.long(), targets.long()])
        return Edges(_reuse_conversion(graph, edge_index), values)

    if isinstance(graph, AttentionPattern):
        pattern = graph.to(device)
        if is_reversed and is_untraced():
            return Edges(own_edges(pattern.transposed))
        edge_index = own_edges(pattern)
    else:
        edge_index = graph.as_tensor() if isinstance(graph, EdgeIndex) else graph
        check_edge_index(edge_index)
    if not is_reversed:
        return Edges(edge_index)

    version = trusted_version(edge_index) if is_eager() else None
    return Edges(_reuse_conversion(graph, edge_index.flip(0), version))


def stored_edge_attr(edges: Edges) -> Tensor | None:
    """The edge features ``[E, D]`` in a sparse matrix. As in PyG, scalar values do not count."""
    if edges.values is not None and edges.values.dim() > 1:
        return edges.values
    return None


def check_edge_attr(edge_attr: Tensor, edge_index: Tensor) -> None:
    """Raises unless ``edge_attr`` has a row for each edge."""
    num_edges = edge_index.shape[1]
    if edge_attr.dim() < 2 or edge_attr.shape[-2] != num_edges:
        raise ValueError(
            f"edge_attr must have shape [..., {num_edges}, D], got {list(edge_attr.shape)}"
        )


def with_weights(graph: Graph, weights: Tensor) -> Any:
    """What PyG's layers return for ``return_attention_weights=True``."""
    if isinstance(graph, SparseTensor):
        return graph.set_value(weights.movedim(-2, 0), layout="coo")
    return graph, weights
