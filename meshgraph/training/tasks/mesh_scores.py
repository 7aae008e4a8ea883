"""Scores of DeFormer's meshes, each over the samples that have its label."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

from meshgraph.datasets.coco import COCO17
from meshgraph.datasets.recovery.bodies import Bodies
from meshgraph.geometry import mesh_edges
from meshgraph.models import DeFormer
from meshgraph.training import metrics
from meshgraph.training.keypoint_metrics import LIMBS, PCK_THRESHOLD
from meshgraph.training.tasks.mesh_targets import true_joints

_MILLIMETRES = 1e3  # in a metre


class Estimate(NamedTuple):
    """``B`` bodies, as in :class:`~meshgraph.models.deformer.Meshes`."""

    vertices: Tensor
    joints: Tensor
    keypoints: Tensor | None = None


def _correct_limb_keypoints(keypoints: Tensor, batch: Bodies) -> Tensor:
    """1 or 0 for each labelled limb keypoint of the batch."""
    true = batch.keypoints[:, : len(COCO17)]
    distances = (keypoints - true[..., :2]).norm(dim=-1)
    correct = distances <= PCK_THRESHOLD * batch.box_side[:, None]
    labelled = true[:, LIMBS, 2] > 0
    return correct[:, LIMBS][labelled].float()


class MeshScores:
    """Gathers the values of named scores over many batches, and averages them."""

    def __init__(self, model: DeFormer) -> None:
        self._model = model
        self._edge_index = mesh_edges(model.template.faces, len(model.template.vertices))
        self._values: defaultdict[str, list[Tensor]] = defaultdict(list)

    def add(self, name: str, values: Tensor) -> None:
        self._values[name].append(values.cpu())

    def add_estimate(self, prefix: str, estimate: Estimate, batch: Bodies) -> None:
        """Adds PCK and the 3D errors in millimetres, as ``prefix/pck`` and so on."""
        if estimate.keypoints is not None:
            self.add(f"{prefix}/pck", _correct_limb_keypoints(estimate.keypoints, batch))
        self._add_joint_errors(prefix, estimate.joints, batch)
        self._add_vertex_errors(prefix, estimate.vertices, batch)

    def _add_joint_errors(self, prefix: str, joints: Tensor, batch: Bodies) -> None:
        joints_3d = true_joints(self._model, batch).joints_3d
        fully_labelled = joints_3d[..., 3].all(1)
        if not fully_labelled.any():
            return
        predicted = joints[fully_labelled].double()
        true = joints_3d[fully_labelled, :, :3].double()
        self.add(f"{prefix}/mpjpe", _MILLIMETRES * metrics.mpjpe(predicted, true, self._model.hips))
        self.add(f"{prefix}/pa_mpjpe", _MILLIMETRES * metrics.pa_mpjpe(predicted, true))

    def _add_vertex_errors(self, prefix: str, vertices: Tensor, batch: Bodies) -> None:
        if not batch.has_mesh.any():
            return
        predicted = vertices[batch.has_mesh]
        true = batch.vertices[batch.has_mesh]
        root_regressor = self._model.template.regressor[self._model.hips].mean(0)
        edge_errors = metrics.edge_error(predicted, true, self._edge_index)
        self.add(f"{prefix}/mpve", _MILLIMETRES * metrics.mpve(predicted, true, root_regressor))
        self.add(f"{prefix}/edge_error", _MILLIMETRES * edge_errors)

    def means(self) -> dict[str, float]:
        """The mean of each score that has any values, sorted by name."""
        values = {name: torch.cat(self._values[name]) for name in sorted(self._values)}
        return {name: float(column.mean()) for name, column in values.items() if len(column)}
