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

# The last conversion of each graph. Handing out the same tensor again keeps its pattern alive.
_converted = WeakIdKeyDictionary()


class Edges(NamedTuple):
    index: Tensor  # type: ignore[assignment]
    """``[2, E]``: sources and targets, in the order in which the graph stores its edges."""
    values: Tensor | None = None
    """What a sparse matrix holds for each edge."""


def _stable(graph: Graph, edge_index: Tensor, version: int | None = None) -> Tensor:
    """The last conversion of ``graph``, if it still equals ``edge_index``.

    With the ``version`` of a dense tensor, that decides, and the device is not waited for.
    """
    if not is_untraced() or is_captured(edge_index):
        return edge_index
    previous, seen = _converted.get(graph, (None, None))
    if (
        previous is not None
        and previous.device == edge_index.device
        and (torch.equal(previous, edge_index) if version is None else version == seen)
    ):
        return previous
    with torch.inference_mode(False):
        edge_index = edge_index.clone()
    _converted[graph] = (edge_index, version)
    return edge_index


def _matrix_edges(matrix: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """Rows, columns and values."""
    if isinstance(matrix, SparseTensor):
        return matrix.coo()
    if matrix.layout == torch.sparse_coo:
        (rows, columns), values = probes.uncoalesced_entries(matrix)
        return rows, columns, matrix.values() if matrix.is_coalesced() else values
    if matrix.layout == torch.sparse_csr:
        return ptr2index(matrix.crow_indices()), matrix.col_indices(), matrix.values()
    if matrix.layout == torch.sparse_csc:
        return matrix.row_indices(), ptr2index(matrix.ccol_indices()), matrix.values()
    raise TypeError(f"a sparse adjacency matrix must be COO, CSR or CSC, got {matrix.layout}")


def read_edges(graph: Graph, device: torch.device, flow: str = "source_to_target") -> Edges:
    """The edges of ``graph``.

    A pattern is moved to ``device``; tensors are the caller's to move.
    """
    if isinstance(graph, SparseTensor) or (
        isinstance(graph, Tensor) and graph.layout != torch.strided
    ):
        if flow != "source_to_target":
            raise ValueError(
                "a sparse matrix fixes the flow; transpose it in place of setting flow"
            )
        targets, sources, values = _matrix_edges(graph)
        return Edges(_stable(graph, torch.stack([sources.long(), targets.long()])), values)
    if isinstance(graph, AttentionPattern):
        pattern = graph.to(device)
        if flow != "source_to_target" and is_untraced():
            return Edges(own_edges(pattern.transposed))
        edge_index = own_edges(pattern)
    else:
        edge_index = graph.as_tensor() if isinstance(graph, EdgeIndex) else graph
        check_edge_index(edge_index)
    if flow == "source_to_target":
        return Edges(edge_index)
    version = trusted_version(edge_index) if is_eager() else None
    return Edges(_stable(graph, edge_index.flip(0), version))


def with_weights(graph: Graph, weights: Tensor) -> Any:
    """What PyG's layers return for ``return_attention_weights=True``."""
    if isinstance(graph, SparseTensor):
        return graph.set_value(weights.movedim(-2, 0), layout="coo")
    return graph, weights
