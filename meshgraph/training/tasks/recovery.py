"""What is particular to training DeFormer: the weights of its losses, and its scores."""

from collections.abc import Mapping

import torch
from torch import Tensor
from tqdm import tqdm

from meshgraph.datasets.recovery.bodies import Bodies, MixedBodies
from meshgraph.graphs import Skeleton
from meshgraph.models import DeFormer
from meshgraph.models.deformer import Meshes
from meshgraph.pipelines.recovery import load_recoverer
from meshgraph.training import metrics
from meshgraph.training.tasks.mesh_losses import MeshLosses, mesh_losses
from meshgraph.training.tasks.mesh_scores import Estimate, MeshScores

PAPER_WEIGHTS = {
    "vertices": 100.0,
    "regressed": 100.0,
    "joints": 1000.0,
    "flat": 100.0,
    "laplacian": 100.0,
}
"""METRO's weights, which the paper follows without giving its own."""

_MEAN_POSE_BATCHES = 64  # how many are kept in memory, to score the mean pose on


def _score_layers(
    scores: MeshScores, source: str, model: DeFormer, result: Meshes, batch: Bodies
) -> None:
    """Scores the mesh at the start, as layer 0, and after each layer but the last."""
    for layer, nodes in enumerate(result.nodes[:-1]):
        vertices, joints, keypoints, *_ = model.densify(nodes)
        scores.add_estimate(f"{source}/layer{layer}", Estimate(vertices, joints, keypoints), batch)


def _score_mean_pose(
    scores: MeshScores, source: str, model: DeFormer, batches: list[Bodies]
) -> None:
    """Scores a baseline that always predicts the mean of the true meshes."""
    meshes = [batch.vertices[batch.has_mesh] for batch in batches if batch.has_mesh.any()]
    if not meshes:
        return
    mean = metrics.mean_shape(torch.cat(meshes))
    for batch in batches:
        vertices = mean.expand_as(batch.vertices)
        estimate = Estimate(vertices, joints=model.template.regressor @ vertices)
        scores.add_estimate(f"{source}/mean_pose", estimate, batch)


class RecoveryTask:
    """Trains and scores a :class:`~meshgraph.models.DeFormer`.

    Args:
        weights: The weight of each term of
            :class:`~meshgraph.training.tasks.mesh_losses.MeshLosses`.
        detailed: Whether to also score the mesh after each layer, and the mean pose.
        trunk: The folder of a frozen trunk, in place of the download.
    """

    monitor = "objective"

    def __init__(
        self,
        weights: Mapping[str, float] = PAPER_WEIGHTS,
        detailed: bool = True,
        trunk: str | None = None,
    ) -> None:
        known = MeshLosses.names()
        unknown = [name for name in weights if name not in known]
        if unknown:
            raise ValueError(
                f"there is no loss named {', '.join(unknown)}; there are {', '.join(known)}"
            )
        self.weights = dict(weights)
        self.detailed = detailed
        self.trunk = trunk

    def load(self, checkpoint: str | None) -> DeFormer:
        """The model to score; by default the bundled one."""
        return load_recoverer(checkpoint, self.trunk)

    def _objective(self, model: DeFormer, result: Meshes, batch: Bodies) -> Tensor:
        with torch.autocast(result.scale.device.type, enabled=False):
            losses = mesh_losses(model, result, batch)
        return losses.weighted_sum(self.weights)

    def loss(self, model: DeFormer, batch: Bodies, skeleton: Skeleton) -> Tensor:
        """The weighted sum of the terms."""
        if batch.vertices.shape[1] != len(model.template.vertices):
            raise ValueError(
                f"wrong body: the data's has {batch.vertices.shape[1]:,} vertices, and the model's "
                f"{len(model.template.vertices):,}"
            )
        return self._objective(model, model(batch.images), batch)

    def _score_source(
        self, scores: MeshScores, source: str, model: DeFormer, data: MixedBodies
    ) -> None:
        device = model.template.faces.device
        mean_pose_batches: list[Bodies] = []
        batches = data.plain(source)
        for cpu_batch in tqdm(batches, source, leave=False, unit=" batches", disable=None):
            batch = Bodies._make(column.to(device) for column in cpu_batch)
            result = model(batch.images)

            # Once for each sample, so that a small last batch counts for less.
            objective = self._objective(model, result, batch).expand(len(batch.images))
            scores.add(self.monitor, objective)
            estimate = Estimate(result.vertices, result.joints, result.keypoints)
            scores.add_estimate(source, estimate, batch)

            if self.detailed:
                _score_layers(scores, source, model, result, batch)
                if len(mean_pose_batches) < _MEAN_POSE_BATCHES:
                    mean_pose_batches.append(batch._replace(images=torch.empty(0)))
        _score_mean_pose(scores, source, model, mean_pose_batches)

    @torch.no_grad()
    def score(self, model: DeFormer, data: MixedBodies) -> dict[str, float]:
        """For each source, PCK and the 3D errors that its labels allow; and the mean loss."""
        if (data.size, data.margin) != (model.size, model.margin):
            raise ValueError(
                f"the model needs crops with size={model.size} and margin={model.margin}"
            )
        scores = MeshScores(model)
        for source in data.sources:
            self._score_source(scores, source, model, data)
        return scores.means()
