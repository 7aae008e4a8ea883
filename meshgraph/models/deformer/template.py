"""All that DeFormer needs of a body, as buffers, so that a checkpoint holds its own body."""

from collections.abc import Mapping

import scipy.sparse
import torch
from torch import Tensor, nn

from meshgraph.geometry import VertexMap, cotangent_laplacian, mesh_edges
from meshgraph.geometry.resampling import blend
from meshgraph.geometry.triangles import check_mesh
from meshgraph.graphs import Body, Skeleton
from meshgraph.graphs.reposing import landmark_regressor, part_weights

_COCO = Skeleton.named("coco17")


def _packed(name: str, matrix: Tensor) -> dict[str, Tensor]:
    rows = VertexMap.from_scipy(scipy.sparse.csr_array(matrix.numpy()), matrix.dtype)
    return {f"{name}_index": rows.index.int(), f"{name}_weight": rows.weight}


def bake(body: Body, coarse: Body, reposable: bool) -> dict[str, Tensor]:
    """The tensors of a :class:`Template` whose queries are the vertices of ``coarse``."""
    count = len(body.vertices)
    same = VertexMap(torch.arange(count)[:, None], torch.ones(count, 1), count)
    up, down = (same, same) if coarse is body else (coarse.up, coarse.down)
    assert up is not None and down is not None
    marks = body.skeleton.convert(body.regressor, _COCO).nan_to_num()
    marks = torch.stack(
        [body.rig.keypoints.get(n, row) for n, row in zip(_COCO.names, marks, strict=True)]
    )
    laplacian = cotangent_laplacian(coarse.vertices, coarse.faces)
    tensors = {
        "vertices": body.vertices,
        "faces": body.faces.int(),
        "nodes": torch.cat([body.joints, coarse.vertices]),
        "edge_index": coarse.attention_graph().edge_index,
        "mesh_edges": mesh_edges(coarse.faces, len(coarse.vertices)),
        "laplacian_index": laplacian[0],
        "laplacian_weight": laplacian[1],
        "up_index": up.index.int(),
        "up_weight": up.weight,
        "down_index": down.index.int(),
        "down_weight": down.weight,
        **_packed("regressor", body.regressor),
        **_packed("keypoints", marks),
    }
    if reposable:
        parts = part_weights(body)
        tensors |= _packed("parts", parts) | {"landmarks": landmark_regressor(coarse)}
    return tensors


class Template(nn.Module):
    """A body of ``N`` vertices, and the ``J`` joints and ``n`` vertices that are the queries.

    Attributes:
        vertices: ``[N, 3]`` at rest, with ``faces``.
        nodes: ``[J + n, 3]``, the queries at rest.
        edge_index: Their attention graph.
        mesh_edges: Between the ``n`` vertices, as is the cotangent Laplacian.
        regressor: ``[J, N]``, and ``keypoints`` ``[17, N]``, whose unknown rows are zero.
        coarse_regressor: ``[J, n]``, and ``coarse_keypoints`` ``[17, n]``.
        parts: ``[N, 15]`` for :func:`~meshgraph.graphs.reposing.repose`, with ``node_parts`` and
            ``landmarks`` ``[17, n]``, if the model needs them.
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

        def unpacked(name: str, columns: int) -> Tensor:
            return VertexMap(
                tensors[f"{name}_index"].long(), tensors[f"{name}_weight"], columns
            ).to_dense()

        derived = {name: unpacked(name, len(self.vertices)) for name in ("regressor", "keypoints")}
        up = VertexMap(self.up_index.long(), self.up_weight, len(self.down_index))
        derived |= {f"coarse_{name}": up.pull_back(rows) for name, rows in derived.items()}
        if "landmarks" in tensors:
            derived["parts"] = parts = unpacked("parts", 15)
            nearest = torch.cdist(self.nodes[: self.num_joints], self.vertices).argmin(1)
            derived["node_parts"] = torch.cat([parts[nearest], self.down(parts)])
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)

    def down(self, x: Tensor) -> Tensor:
        """``[..., N, C] -> [..., n, C]``."""
        return blend(x, self.down_index, self.down_weight)

    def split(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """``[..., J + n, C]`` as joints and vertices."""
        return nodes[..., : self.num_joints, :], nodes[..., self.num_joints :, :]

    def edge_lengths(self, vertices: Tensor) -> Tensor:
        """``[..., n, 3] -> [..., E]``."""
        source, target = (vertices.index_select(-2, end) for end in self.mesh_edges)
        return ((source - target).square().sum(-1) + 1e-12).sqrt()
