"""All that DeFormer needs of a body, as buffers, so that a checkpoint holds its own body."""

from collections.abc import Mapping
from typing import NamedTuple

import scipy.sparse
import torch
from torch import Tensor, nn

from meshgraph.geometry import VertexMap, cotangent_laplacian, mesh_edges
from meshgraph.geometry.resampling import blend
from meshgraph.geometry.triangles import check_mesh
from meshgraph.graphs import Body, Skeleton
from meshgraph.graphs.reposing import landmark_regressor, part_weights

_COCO = Skeleton.named("coco17")
_NUM_PARTS = 15  # the columns of part_weights


class SplitNodes(NamedTuple):
    """Values for the queries, split into joints and vertices."""

    joints: Tensor
    """``[..., J, C]``."""
    vertices: Tensor
    """``[..., n, C]``."""


def _sparse_rows(name: str, rows: VertexMap) -> dict[str, Tensor]:
    """A sparse matrix, as the two tensors that a checkpoint holds for it."""
    return {f"{name}_index": rows.index.int(), f"{name}_weight": rows.weight}


def _pack(name: str, matrix: Tensor) -> dict[str, Tensor]:
    """A dense matrix that is mostly zeros, as :func:`_sparse_rows`."""
    rows = VertexMap.from_scipy(scipy.sparse.csr_array(matrix.numpy()), matrix.dtype)
    return _sparse_rows(name, rows)


def _unpack(name: str, tensors: Mapping[str, Tensor], columns: int) -> Tensor:
    """The inverse of :func:`_pack`."""
    rows = VertexMap(tensors[f"{name}_index"].long(), tensors[f"{name}_weight"], columns)
    return rows.to_dense()


def _keypoint_regressor(body: Body) -> Tensor:
    """``[17, N]``: each of COCO's keypoints as the rig has it, or else from the joints, or 0."""
    from_joints = body.skeleton.convert(body.regressor, _COCO).nan_to_num()
    rows = zip(_COCO.names, from_joints, strict=True)
    return torch.stack([body.rig.keypoints.get(name, row) for name, row in rows])


def bake(body: Body, coarse: Body, reposable: bool) -> dict[str, Tensor]:
    """The state dict of a :class:`Template` whose queries are the vertices of ``coarse``.

    Args:
        coarse: ``body`` itself, or a result of its :meth:`~meshgraph.graphs.Body.coarsen`.
        reposable: Whether to add what :func:`~meshgraph.graphs.reposing.repose` needs.
    """
    if coarse is body:
        num_vertices = len(body.vertices)
        own_index = torch.arange(num_vertices)[:, None]
        up = down = VertexMap(own_index, torch.ones(num_vertices, 1), num_vertices)  # the identity
    else:
        assert coarse.up is not None and coarse.down is not None
        up = coarse.up
        down = coarse.down
    laplacian_index, laplacian_weight = cotangent_laplacian(coarse.vertices, coarse.faces)

    tensors = {
        "vertices": body.vertices,
        "faces": body.faces.int(),
        "nodes": torch.cat([body.joints, coarse.vertices]),
        "edge_index": coarse.attention_graph().edge_index,
        "mesh_edges": mesh_edges(coarse.faces, len(coarse.vertices)),
        "laplacian_index": laplacian_index,
        "laplacian_weight": laplacian_weight,
        **_sparse_rows("up", up),
        **_sparse_rows("down", down),
        **_pack("regressor", body.regressor),
        **_pack("keypoints", _keypoint_regressor(body)),
    }
    if reposable:
        tensors |= _pack("parts", part_weights(body))
        tensors["landmarks"] = landmark_regressor(coarse)
    return tensors


class Template(nn.Module):
    """A body of ``N`` vertices, and the ``J`` joints and ``n`` vertices that are the queries.

    Args:
        tensors: From :func:`bake`, or from a checkpoint.

    Attributes:
        vertices: ``[N, 3]`` at rest, with ``faces``.
        nodes: ``[J + n, 3]``, the queries at rest.
        edge_index: Their attention graph.
        mesh_edges: ``[2, E]``, between the ``n`` vertices.
        laplacian_index: With ``laplacian_weight``, the cotangent Laplacian of the ``n`` vertices.
        up_index: With ``up_weight``, each of the ``N`` vertices as a blend of the ``n``.
        down_index: With ``down_weight``, each of the ``n`` vertices as a blend of the ``N``.
        regressor: ``[J, N]``, which gives the joints; ``coarse_regressor`` is ``[J, n]``.
        keypoints: ``[17, N]``, which gives COCO's keypoints, with zeros for those that the body
            lacks; ``coarse_keypoints`` is ``[17, n]``.
        parts: ``[N, 15]``, skinning weights for :func:`~meshgraph.graphs.reposing.repose`;
            ``node_parts`` is ``[J + n, 15]``. Only a reposable template has these.
        landmarks: ``[17, n]``, which gives the joints of ``h36m17``, in a reposable template.
    """

    vertices: Tensor
    faces: Tensor
    nodes: Tensor
    edge_index: Tensor
    mesh_edges: Tensor
    laplacian_index: Tensor
    laplacian_weight: Tensor
    up_index: Tensor
    up_weight: Tensor
    down_index: Tensor
    down_weight: Tensor
    regressor: Tensor
    keypoints: Tensor
    coarse_regressor: Tensor
    coarse_keypoints: Tensor
    parts: Tensor
    node_parts: Tensor
    landmarks: Tensor

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.clone())
        check_mesh(self.vertices, self.faces)
        self.num_joints = len(tensors["regressor_index"])

        regressor = _unpack("regressor", tensors, columns=len(self.vertices))
        keypoints = _unpack("keypoints", tensors, columns=len(self.vertices))
        up = self.up_map()
        self._register_derived("regressor", regressor)
        self._register_derived("keypoints", keypoints)
        self._register_derived("coarse_regressor", up.pull_back(regressor))
        self._register_derived("coarse_keypoints", up.pull_back(keypoints))

        if "landmarks" in tensors:
            parts = _unpack("parts", tensors, columns=_NUM_PARTS)
            nearest_vertex = torch.cdist(self.split(self.nodes).joints, self.vertices).argmin(1)
            node_parts = torch.cat([parts[nearest_vertex], self.down(parts)])
            self._register_derived("parts", parts)
            self._register_derived("node_parts", node_parts)

    def _register_derived(self, name: str, tensor: Tensor) -> None:
        """A buffer that follows from the others, and that checkpoints therefore leave out."""
        self.register_buffer(name, tensor, persistent=False)

    def up_map(self) -> VertexMap:
        """The interpolation from the ``n`` vertices to the ``N``."""
        return VertexMap(self.up_index.long(), self.up_weight, len(self.down_index))

    def down(self, x: Tensor) -> Tensor:
        """``[..., N, C] -> [..., n, C]``."""
        return blend(x, self.down_index, self.down_weight)

    def split(self, nodes: Tensor) -> SplitNodes:
        """``[..., J + n, C]`` as joints and vertices."""
        return SplitNodes(nodes[..., : self.num_joints, :], nodes[..., self.num_joints :, :])

    def rest_landmarks(self) -> Tensor:
        """``[17, 3]``: the joints of ``h36m17`` at rest."""
        return self.landmarks @ self.split(self.nodes).vertices

    def edge_lengths(self, vertices: Tensor) -> Tensor:
        """``[..., n, 3] -> [..., E]``."""
        source_index, target_index = self.mesh_edges
        source = vertices.index_select(-2, source_index)
        target = vertices.index_select(-2, target_index)
        squared_lengths = (source - target).square().sum(-1)
        return (squared_lengths + 1e-12).sqrt()  # 1e-12 keeps the gradient finite at length 0
