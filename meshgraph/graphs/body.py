"""A rigged human mesh, and the graphs that it gives."""

import copy
import os
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import coalesce

from meshgraph.geometry import VertexMap, decimate, mesh_edges
from meshgraph.geometry.triangles import check_mesh
from meshgraph.graphs.bundled import load_bundled
from meshgraph.graphs.graphcmr import load_level
from meshgraph.graphs.joint_sets import bones_of_joints, joint_regressor
from meshgraph.graphs.rig import Posed, Rig, Rotations
from meshgraph.graphs.skeleton import Skeleton
from meshgraph.graphs.smpl import load_smpl
from meshgraph.graphs.transforms import mesh_graph


def _moved(item: Any, device: torch.device | str | None, dtype: torch.dtype | None) -> Any:
    if isinstance(item, Tensor):
        return item.to(device, dtype if item.is_floating_point() else None)
    if isinstance(item, VertexMap):
        return copy.deepcopy(item).to(device, dtype)
    if isinstance(item, dict):
        return {key: _moved(value, device, dtype) for key, value in item.items()}
    if is_dataclass(item) and not isinstance(item, Skeleton | type):
        return replace(
            item, **{f.name: _moved(getattr(item, f.name), device, dtype) for f in fields(item)}
        )
    return item


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """A mesh of ``N`` vertices with ``J`` joints. Metres, Y up, facing +Z.

    Attributes:
        vertices: ``[N, 3]``, at rest.
        faces: ``[F, 3]``.
        skeleton: The joints that are nodes of :meth:`attention_graph`.
        regressor: ``[J, N]``, which gives those joints from vertices.
        rig: The bones that :meth:`pose` turns. There may be more of them than joints.
        down: On a coarsened body, the map from the vertices of the body that it was made from.
        up: The map back to them.

    Example:
        >>> Body.default().coarsen(431).attention_graph().num_nodes
        445
    """

    vertices: Tensor
    faces: Tensor
    skeleton: Skeleton
    regressor: Tensor
    rig: Rig
    down: VertexMap | None = None
    up: VertexMap | None = None

    def __post_init__(self) -> None:
        check_mesh(self.vertices, self.faces)
        expected = [len(self.skeleton), len(self.vertices)]
        if list(self.regressor.shape) != expected:
            raise ValueError(
                f"the regressor must have shape {expected}, got {list(self.regressor.shape)}"
            )

    @classmethod
    def default(cls) -> "Body":
        """The bundled CC0 body: 13,718 vertices, DeFormer's 14 joints and a rig of 31 bones."""
        vertices, faces, rig = load_bundled()
        return cls(vertices, faces, rig.skeleton, rig.regressor, rig).with_joints("lsp14")

    @classmethod
    def from_smpl(cls, path: str | os.PathLike[str]) -> "Body":
        """Reads a SMPL, SMPL-H or SMPL-X model, ``.pkl`` or ``.npz``, with the model's own joints.

        Chumpy is not needed, and nothing in the file is run.
        """
        vertices, faces, rig = load_smpl(path)
        return cls(vertices, faces, rig.skeleton, rig.regressor, rig)

    def with_joints(self, skeleton: str | Skeleton, regressor: Tensor | None = None) -> "Body":
        """The same body with other joints, found by name unless a ``regressor`` is given."""
        skeleton = Skeleton.named(skeleton)
        if regressor is None:
            regressor = joint_regressor(self.rig, skeleton)
        return replace(
            self, skeleton=skeleton, regressor=torch.as_tensor(regressor).to(self.vertices)
        )

    def to(
        self, device: torch.device | str | None = None, dtype: torch.dtype | None = None
    ) -> "Body":
        """A copy on another device, or with other floats."""
        return _moved(self, device, dtype)

    @property
    def joints(self) -> Tensor:
        """``[J, 3]``, at rest."""
        return self.regressor @ self.vertices

    @property
    def skinning(self) -> Tensor:
        """``[N, J]``: the rig's skinning weights, gathered onto the joints. Rows sum to 1."""
        owns = bones_of_joints(self.rig, self.skeleton, self.joints)[0].to(self.vertices.dtype)
        return self.rig.skinning @ (owns / owns.sum(1, keepdim=True))

    def pose(
        self, rotations: Rotations, shape: Tensor | None = None, translation: Tensor | None = None
    ) -> Posed:
        """Shapes the body and poses it by linear blend skinning. Differentiable.

        Args:
            rotations: For the ``R`` joints of ``rig.skeleton``, each relative to its parent and in
                the rest pose's axes: rotation vectors ``[..., R, 3]`` in radians, matrices
                ``[..., R, 3, 3]``, or a dictionary of rotation vectors by joint name.
            shape: ``[..., S]``, the first shape coefficients, in standard deviations.
            translation: ``[..., 3]``, in metres.
        """
        posed = self.rig.pose(self.vertices, rotations, shape)
        if translation is None:
            return posed
        shift = torch.as_tensor(translation).to(self.vertices).unsqueeze(-2)
        return Posed(posed.vertices + shift, posed.joints + shift)

    def coarsen(self, num_vertices: int, sampling: str | os.PathLike[str] | None = None) -> "Body":
        """A body of exactly ``num_vertices``, with maps ``down`` from this one and back ``up``.

        As in DeFormer, skinning is carried by ``down`` and regressors by ``up``.

        Args:
            sampling: GraphCMR's ``mesh_downsampling.npz``, to use one of its levels in place of
                :func:`meshgraph.geometry.decimate`.
        """
        if sampling is None:
            level = decimate(self.vertices, self.faces, num_vertices)
        else:
            level = load_level(sampling, self.vertices, num_vertices)
        regressor, rig = level.up.pull_back(self.regressor), self.rig.resample(level)
        vertices = level.down(self.vertices)
        return Body(vertices, level.faces, self.skeleton, regressor, rig, level.down, level.up)

    def mesh(self) -> Data:
        """The surface as a graph: ``pos`` ``[N, 3]``, ``face`` ``[3, F]`` and ``edge_index``."""
        return mesh_graph(self.vertices.clone(), self.faces)

    def attention_graph(self) -> Data:
        r"""DeFormer's pattern :math:`S = [[1, J], [W, A]]` over the joints, then the vertices.

        A joint attends to all joints and to the vertices that it is regressed from. A vertex
        attends to itself, its neighbours, and each joint whose bone or parent bone moves it.

        Returns:
            ``edge_index``, sorted by target; ``pos`` ``[J + N, 3]``; and the mask ``is_joint``.
        """
        joints, device = self.joints, self.vertices.device
        count, total = len(joints), len(joints) + len(self.vertices)
        reaches = bones_of_joints(self.rig, self.skeleton, joints)[1].to(joints.dtype)
        rows = torch.cat([joints.new_ones(count, count), self.regressor], dim=1)
        columns = torch.cat([joints.new_zeros(count, count), self.rig.skinning.abs() @ reaches])
        parts = [
            rows.nonzero().T.flip(0),
            columns.nonzero().T.flip(0),
            mesh_edges(self.faces, len(self.vertices)) + count,
            torch.arange(count, total, device=device).expand(2, -1),
        ]
        return Data(
            edge_index=coalesce(torch.cat(parts, dim=1), num_nodes=total, sort_by_row=False),
            pos=torch.cat([joints, self.vertices]),
            is_joint=torch.arange(total, device=device) < count,
        )

    def __repr__(self) -> str:
        return (
            f"Body(vertices={len(self.vertices)}, faces={len(self.faces)}, "
            f"joints={len(self.skeleton)})"
        )
