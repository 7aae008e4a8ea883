"""PyG transforms for meshes."""

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from meshgraph.geometry.triangles import check_mesh, mesh_edges
from meshgraph.ops.pattern import check_edge_range
from meshgraph.ops.pattern.ordering import node_order


def mesh_graph(vertices: Tensor, faces: Tensor) -> Data:
    """``pos``, ``face`` and ``edge_index`` from vertices ``[N, 3]`` and faces ``[F, 3]``."""
    check_mesh(vertices, faces)
    return Data(
        pos=vertices, face=faces.T.contiguous(), edge_index=mesh_edges(faces, len(vertices))
    )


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
        for pair in (face[:2], face[1:]):
            check_edge_range(pair, data.num_nodes, data.num_nodes)
        data.edge_index = mesh_edges(face.T, data.num_nodes)
        return data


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
        renumber = order.argsort()
        per_node = [key for key in data.node_attrs() if key not in ("edge_index", "face")]
        for key in per_node:
            value = data[key]
            if isinstance(value, Tensor):
                data[key] = value.index_select(data.__cat_dim__(key, value), order)
            else:
                data[key] = (
                    [value[i] for i in order.tolist()]
                    if isinstance(value, list | tuple)
                    else value[order]
                )
        for key in ("edge_index", "face"):
            if key in data:
                data[key] = renumber[data[key]]
        if "node_index" not in per_node:
            data.node_index = order
        return data

    def __repr__(self) -> str:
        return f"ReorderNodes({self.method!r})"
