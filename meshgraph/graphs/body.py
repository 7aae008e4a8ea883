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


def _to_recursive(item: Any, device: torch.device | str | None, dtype: torch.dtype | None) -> Any:
    """``item`` with all its tensors on ``device``, and its floats as ``dtype``."""
    if isinstance(item, Tensor):
        return item.to(device, dtype if item.is_floating_point() else None)
    if isinstance(item, VertexMap):
        return copy.deepcopy(item).to(device, dtype)
    if isinstance(item, dict):
        return {key: _to_recursive(value, device, dtype) for key, value in item.items()}
    if is_dataclass(item) and not isinstance(item, Skeleton | type):
        values = {field.name: getattr(item, field.name) for field in fields(item)}
        return replace(item, **_to_recursive(values, device, dtype))
    return item


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """A mesh of ``N`` vertices with ``J`` joints. Metres, Y up, facing +Z.

    Attributes:
        vertices: ``[N, 3]``, at rest.
        faces: ``[F, 3]``.
        skeleton: The joints that are nodes of :meth:`attention_graph`.
        regressor: ``[J, N]``, which gives those joints from vertices.
        rig: The bones that :meth:`pose` rotates. There may be more of them than joints.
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
        body = cls(vertices, faces, rig.skeleton, rig.regressor, rig)
        return body.with_joints("lsp14")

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
        regressor = torch.as_tensor(regressor).to(self.vertices)
        return replace(self, skeleton=skeleton, regressor=regressor)

    def to(
        self, device: torch.device | str | None = None, dtype: torch.dtype | None = None
    ) -> "Body":
        """A copy on another device, or with another floating-point dtype."""
        return _to_recursive(self, device, dtype)

    @property
    def joints(self) -> Tensor:
        """``[J, 3]``, at rest."""
        return self.regressor @ self.vertices

    @property
    def skinning(self) -> Tensor:
        """``[N, J]``: the rig's skinning weights, gathered onto the joints. Rows sum to 1."""
        masks = bones_of_joints(self.rig, self.skeleton, self.joints)
        owned = masks.owned.to(self.vertices.dtype)
        bone_to_joint = owned / owned.sum(1, keepdim=True)
        return self.rig.skinning @ bone_to_joint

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

        return Body(
            vertices=level.down(self.vertices),
            faces=level.faces,
            skeleton=self.skeleton,
            regressor=level.up.pull_back(self.regressor),
            rig=self.rig.resample(level),
            down=level.down,
            up=level.up,
        )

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
        joints = self.joints
        num_joints = len(joints)
        num_nodes = num_joints + len(self.vertices)
        nodes = torch.arange(num_nodes, device=self.vertices.device)

        # The joints' rows of S, then their columns. A row is a target, and a column a source.
        reached = bones_of_joints(self.rig, self.skeleton, joints).reached.to(joints.dtype)
        moved_by = self.rig.skinning.abs() @ reached
        joint_rows = torch.cat([joints.new_ones(num_joints, num_joints), self.regressor], dim=1)
        joint_columns = torch.cat([joints.new_zeros(num_joints, num_joints), moved_by])

        to_joints = joint_rows.nonzero().T.flip(0)
        from_joints = joint_columns.nonzero().T.flip(0)
        along_mesh = mesh_edges(self.faces, len(self.vertices)) + num_joints
        self_loops = nodes[num_joints:].expand(2, -1)
        edge_index = torch.cat([to_joints, from_joints, along_mesh, self_loops], dim=1)
        return Data(
            edge_index=coalesce(edge_index, num_nodes=num_nodes, sort_by_row=False),
            pos=torch.cat([joints, self.vertices]),
            is_joint=nodes < num_joints,
        )

    def __repr__(self) -> str:
        return (
            f"Body(vertices={len(self.vertices)}, faces={len(self.faces)}, "
            f"joints={len(self.skeleton)})"
        )
