"""PyG transforms for meshes."""

from typing import Any

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from meshgraph.geometry.triangles import check_mesh, mesh_edges
from meshgraph.ops.pattern import check_edge_range
from meshgraph.ops.pattern.ordering import node_order

_INDEX_KEYS = ("edge_index", "face")  # the attributes whose values are node numbers


def mesh_graph(vertices: Tensor, faces: Tensor) -> Data:
    """``pos``, ``face`` and ``edge_index`` from vertices ``[N, 3]`` and faces ``[F, 3]``."""
    check_mesh(vertices, faces)
    edge_index = mesh_edges(faces, len(vertices))
    return Data(pos=vertices, face=faces.T.contiguous(), edge_index=edge_index)


class MeshToGraph(BaseTransform):
    """Adds the ``edge_index`` of ``data.face`` ``[3, F]``.

    Unlike PyG's ``FaceToEdge`` it keeps the faces, and refuses quads, which that reads as
    tetrahedra.
    """

    def forward(self, data: Data) -> Data:
        face = data.face
        if face is None or face.dim() != 2 or len(face) != 3:
            found = None if face is None else list(face.shape)
            raise ValueError(f"data.face must hold triangles, [3, F], got {found}")
        for edges in (face[:2], face[1:]):  # two sides of a triangle include all its corners
            check_edge_range(edges, data.num_nodes, data.num_nodes)

        data.edge_index = mesh_edges(face.T, data.num_nodes)
        return data


def _permuted(data: Data, key: str, order: Tensor) -> Any:
    """The node attribute ``key``, with its nodes in ``order``."""
    value = data[key]
    if isinstance(value, Tensor):
        return value.index_select(data.__cat_dim__(key, value), order)
    if isinstance(value, list | tuple):
        return [value[node] for node in order.tolist()]
    return value[order]


class ReorderNodes(BaseTransform):
    """Renumbers nodes so that neighbours lie close in memory.

    Node attributes are permuted and ``edge_index`` and ``face`` renumbered; edges keep their order.
    ``data.node_index`` lists the old number of each node, so ``x[data.node_index.argsort()]``
    restores the old order. It stays right in a ``Batch`` and after reordering again.

    Args:
        method: ``"amd"`` (approximate minimum degree) or ``"rcm"`` (reverse Cuthill-McKee).
    """

    def __init__(self, method: str = "amd") -> None:
        if method not in ("amd", "rcm"):
            raise ValueError(f"method must be 'amd' or 'rcm', got {method!r}")
        self.method = method

    def forward(self, data: Data) -> Data:
        if data.edge_index is None:
            raise ValueError("reordering needs data.edge_index; apply MeshToGraph first")
        check_edge_range(data.edge_index, data.num_nodes, data.num_nodes)
        order = node_order(data.edge_index, data.num_nodes, self.method)

        node_keys = [key for key in data.node_attrs() if key not in _INDEX_KEYS]
        for key in node_keys:
            data[key] = _permuted(data, key, order)

        new_index = order.argsort()
        for key in _INDEX_KEYS:
            if key in data:
                data[key] = new_index[data[key]]

        if "node_index" not in node_keys:  # an earlier one was permuted with the other attributes
            data.node_index = order
        return data

    def __repr__(self) -> str:
        return f"ReorderNodes({self.method!r})"
