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

_MM_PER_METRE = 1e3


class Estimate(NamedTuple):
    """``B`` bodies, as in :class:`~meshgraph.models.deformer.Meshes`."""

    vertices: Tensor
    joints: Tensor
    keypoints: Tensor | None = None


def _correct_limb_keypoints(keypoints: Tensor, batch: Bodies) -> Tensor:
    """1 or 0 for each labelled limb keypoint of the batch."""
    target = batch.keypoints[:, : len(COCO17)]
    distances = (keypoints - target[..., :2]).norm(dim=-1)
    correct = distances <= PCK_THRESHOLD * batch.box_side[:, None]
    visibility = target[..., 2]
    labelled = visibility[:, LIMBS] > 0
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
        positions, is_labelled = joints_3d[..., :3], joints_3d[..., 3]
        fully_labelled = is_labelled.all(1)
        if not fully_labelled.any():
            return
        predicted = joints[fully_labelled].double()
        target = positions[fully_labelled].double()
        mpjpe = metrics.mpjpe(predicted, target, self._model.hips)
        self.add(f"{prefix}/mpjpe", _MM_PER_METRE * mpjpe)
        self.add(f"{prefix}/pa_mpjpe", _MM_PER_METRE * metrics.pa_mpjpe(predicted, target))

    def _add_vertex_errors(self, prefix: str, vertices: Tensor, batch: Bodies) -> None:
        if not batch.has_mesh.any():
            return
        predicted = vertices[batch.has_mesh]
        target = batch.vertices[batch.has_mesh]
        root_regressor = self._model.template.regressor[self._model.hips].mean(0)
        edge_errors = metrics.edge_error(predicted, target, self._edge_index)
        self.add(f"{prefix}/mpve", _MM_PER_METRE * metrics.mpve(predicted, target, root_regressor))
        self.add(f"{prefix}/edge_error", _MM_PER_METRE * edge_errors)

    def means(self) -> dict[str, float]:
        """The mean of each score that has any values, sorted by name."""
        values = {name: torch.cat(self._values[name]) for name in sorted(self._values)}
        return {name: float(column.mean()) for name, column in values.items() if len(column)}
