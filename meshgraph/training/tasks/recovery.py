"""What is particular to training DeFormer: the weights of its losses, and its scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from meshgraph.datasets.recovery.bodies import Bodies, MixedBodies
from meshgraph.geometry import mesh_edges
from meshgraph.graphs import Skeleton
from meshgraph.models import DeFormer
from meshgraph.models.deformer import Meshes
from meshgraph.pipelines.recovery import load_recoverer
from meshgraph.training import metrics
from meshgraph.training.keypoint_metrics import LIMBS, REACH
from meshgraph.training.tasks.mesh_losses import mesh_losses, true_joints

PAPER = {"vertices": 100.0, "regressed": 100.0, "joints": 1000.0, "flat": 100.0, "laplacian": 100.0}
"""METRO's weights, which the paper follows without giving its own."""
_EXTRA = ("edges", "heatmaps", "peaks", "depths", "aligned", "anchor")


def _errors_3d(
    model: DeFormer, vertices: Tensor, joints: Tensor, truth: Bodies, edges: Tensor
) -> dict[str, Tensor]:
    """Millimetres, for each sample that has the label."""
    solid = true_joints(model, truth)[1]
    whole, mesh = solid[..., 3].all(1), truth.has_mesh
    found, true = joints[whole].double(), solid[whole, :, :3].double()
    errors: dict[str, Tensor] = {}
    if whole.any():
        errors |= {
            "mpjpe": metrics.mpjpe(found, true, model.hips),
            "pa_mpjpe": metrics.pa_mpjpe(found, true),
        }
    if mesh.any():
        pair = vertices[mesh], truth.vertices[mesh]
        errors["mpve"] = metrics.mpve(*pair, model.template.regressor[model.hips].mean(0))
        errors["edge_error"] = metrics.edge_error(*pair, edges)
    return {name: 1e3 * error for name, error in errors.items()}


def _hits(keypoints: Tensor, truth: Bodies) -> Tensor:
    near = (keypoints - truth.keypoints[:, :17, :2]).norm(dim=-1) <= REACH * truth.box_side[:, None]
    return near[:, LIMBS][truth.keypoints[:, LIMBS, 2] > 0].float()


class RecoveryTask:
    """Trains and scores a :class:`~meshgraph.models.DeFormer`.

    Args:
        weights: For the terms of :func:`~meshgraph.training.tasks.mesh_losses.mesh_losses`.
        detailed: Whether to also score the mesh after each layer, and the mean pose.
        trunk: The folder of a frozen trunk, in place of the download.
    """

    monitor = "objective"

    def __init__(
        self, weights: Mapping[str, float] = PAPER, detailed: bool = True, trunk: str | None = None
    ) -> None:
        if unknown := set(weights) - {*PAPER, *_EXTRA}:
            raise ValueError(
                f"there is no loss named {', '.join(unknown)}; "
                f"there are {', '.join([*PAPER, *_EXTRA])}"
            )
        self.weights, self.detailed, self.trunk = dict(weights), detailed, trunk

    def load(self, checkpoint: str | None) -> DeFormer:
        return load_recoverer(checkpoint, self.trunk)

    def _total(self, model: DeFormer, result: Meshes, batch: Bodies) -> Any:
        with torch.autocast(result.scale.device.type, enabled=False):
            terms = mesh_losses(model, result, batch)
        return sum(self.weights.get(name, 0.0) * term for name, term in terms.items())

    def loss(self, model: DeFormer, batch: Bodies, skeleton: Skeleton) -> Tensor:
        if batch.vertices.shape[1] != len(model.template.vertices):
            raise ValueError(
                f"wrong body: the data's has {batch.vertices.shape[1]:,} vertices, and the model's "
                f"{len(model.template.vertices):,}"
            )
        return self._total(model, model(batch.images), batch)

    def _measure(
        self, model: DeFormer, data: MixedBodies, name: str
    ) -> Iterator[tuple[str, Tensor]]:
        template = model.template
        edges = mesh_edges(template.faces, len(template.vertices))
        labels: list[Bodies] = []
        for crops in tqdm(data.plain(name), name, leave=False, unit=" batches", disable=None):
            batch = Bodies(*(column.to(edges.device) for column in crops))
            result = model(batch.images)
            yield "objective", self._total(model, result, batch).expand(len(batch.images))
            stages = {"": result[:3]}
            if self.detailed:
                stages |= {
                    f"layer{i}/": model.densify(x)[:3] for i, x in enumerate(result.nodes[:-1])
                }
                if len(labels) < 64:
                    labels.append(batch._replace(images=None))  # type: ignore[arg-type]
            for stage, (vertices, joints, keypoints) in stages.items():
                yield f"{stage}pck", _hits(keypoints, batch)
                for key, errors in _errors_3d(model, vertices, joints, batch, edges).items():
                    yield stage + key, errors
        if meshes := [batch.vertices[batch.has_mesh] for batch in labels if batch.has_mesh.any()]:
            mean = metrics.mean_shape(torch.cat(meshes))
            for batch in labels:
                guess = mean.expand_as(batch.vertices)
                for key, errors in _errors_3d(
                    model, guess, template.regressor @ guess, batch, edges
                ).items():
                    yield f"mean_pose/{key}", errors

    @torch.no_grad()
    def score(self, model: DeFormer, data: MixedBodies) -> dict[str, float]:
        """For each source, PCK and the 3D errors that its labels allow; and the mean loss."""
        if (data.size, data.margin) != (model.size, model.margin):
            raise ValueError(
                f"the model needs crops with size={model.size} and margin={model.margin}"
            )
        values = defaultdict(list)
        for name in data.sources:
            for key, value in self._measure(model, data, name):
                values[key if key == self.monitor else f"{name}/{key}"].append(value.cpu())
        return {
            key: float(torch.cat(parts).mean())
            for key, parts in sorted(values.items())
            if sum(map(len, parts))
        }
