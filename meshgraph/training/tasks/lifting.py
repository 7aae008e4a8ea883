"""What is particular to training a lifter: its loss and its scores."""

import torch
from torch import Tensor

from meshgraph.datasets import Poses, RecordedPoses
from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.models import Lifter
from meshgraph.pipelines.lifting import load_lifter
from meshgraph.training import metrics

_CHUNK = 4096


class LiftingTask:
    """Feeds poses in a dataset's layout to a :class:`~meshgraph.models.Lifter`.

    Args:
        loss: ``"mse"``, as in the papers, or ``"distance"``, which is MPJPE itself.
    """

    monitor = "mpjpe"

    def __init__(self, loss: str = "distance") -> None:
        if loss not in ("mse", "distance"):
            raise ValueError(f"loss must be 'mse' or 'distance', got {loss!r}")
        self.kind = loss

    load = staticmethod(load_lifter)

    @staticmethod
    def _predict(model: Lifter, poses: Poses, skeleton: Skeleton) -> tuple[Tensor, Tensor]:
        if absent := [name for name in model.skeleton.names if name not in skeleton.names]:
            raise ValueError(
                f"wrong skeleton: the model gives {', '.join(absent)}, which the data lacks"
            )
        device = next(model.parameters()).device
        true = skeleton.convert(poses.joints.to(device), model.skeleton)
        predicted = model(
            skeleton.convert(poses.keypoints.to(device), model.inputs, confidence=True)
        )
        return predicted, true - true[:, model.root : model.root + 1]

    def loss(self, model: Lifter, poses: Poses, skeleton: Skeleton) -> Tensor:
        predicted, true = self._predict(model, poses, skeleton)
        return (
            (predicted - true).square().mean()
            if self.kind == "mse"
            else (predicted - true).norm(dim=-1).mean()
        )

    @torch.no_grad()
    def score(self, model: Lifter, data: RecordedPoses) -> dict[str, float]:
        """Errors in millimetres over all poses, then MPJPE for each group and the mean of those."""
        limbs, chunks = [model.skeleton.index(name) for name in LIMB_JOINTS], []
        for chunk in zip(*(column.split(_CHUNK) for column in data.poses), strict=True):
            predicted, true = (
                x.cpu().double() for x in self._predict(model, Poses(*chunk), data.skeleton)
            )
            if not predicted.isfinite().all():
                raise ValueError("the model gives NaN; if it is training, lower the learning rate")
            errors = metrics.joint_errors(predicted, true, model.root)
            aligned = (
                metrics.pa_mpjpe(predicted[:, part], true[:, part]) for part in (slice(None), limbs)
            )
            chunks.append(
                torch.stack(
                    [
                        1e3 * errors.mean(-1),
                        *(1e3 * e for e in aligned),
                        metrics.pck(errors),
                        metrics.auc(errors),
                    ],
                    1,
                )
            )
        table = torch.cat(chunks)
        scores = dict(
            zip(
                ("mpjpe", "pa_mpjpe", "limb_pa_mpjpe", "pck", "auc"),
                table.mean(0).tolist(),
                strict=True,
            )
        )
        groups = {
            f"mpjpe/{name}": float(table[data.groups == i, 0].mean())
            for i, name in enumerate(data.group_names)
        }
        return scores | {"mpjpe_group_mean": sum(groups.values()) / len(groups)} | groups
