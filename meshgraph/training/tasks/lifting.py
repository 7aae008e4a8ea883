"""What is particular to training a lifter: its loss and its scores."""

from typing import NamedTuple

import torch
from torch import Tensor

from meshgraph.datasets import Poses, RecordedPoses
from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.models import Lifter
from meshgraph.pipelines.lifting import load_lifter
from meshgraph.training import metrics

_SCORING_BATCH_SIZE = 4096
_MM_PER_METRE = 1e3


class _PoseScores(NamedTuple):
    """``[B]`` each, with errors in millimetres. The fields' names are those of the report."""

    mpjpe: Tensor
    pa_mpjpe: Tensor
    limb_pa_mpjpe: Tensor
    pck: Tensor
    auc: Tensor


def _prediction_and_target(
    model: Lifter, poses: Poses, skeleton: Skeleton
) -> tuple[Tensor, Tensor]:
    """Both ``[B, J, 3]``, in the model's layout and with its root at 0."""
    absent = [name for name in model.skeleton.names if name not in skeleton.names]
    if absent:
        raise ValueError(
            f"wrong skeleton: the model gives {', '.join(absent)}, which the data lacks"
        )
    device = next(model.parameters()).device
    keypoints = skeleton.convert(poses.keypoints.to(device), model.inputs, confidence=True)
    joints = skeleton.convert(poses.joints.to(device), model.skeleton)
    return model(keypoints), joints - joints[:, model.root, None]


def _pose_scores(model: Lifter, poses: Poses, skeleton: Skeleton) -> _PoseScores:
    predicted, target = _prediction_and_target(model, poses, skeleton)
    predicted = predicted.cpu().double()
    target = target.cpu().double()
    if not predicted.isfinite().all():
        raise ValueError("the model gives NaN; if it is training, lower the learning rate")

    errors = metrics.joint_errors(predicted, target, model.root)
    limbs = [model.skeleton.index(name) for name in LIMB_JOINTS]
    return _PoseScores(
        mpjpe=_MM_PER_METRE * errors.mean(-1),
        pa_mpjpe=_MM_PER_METRE * metrics.pa_mpjpe(predicted, target),
        limb_pa_mpjpe=_MM_PER_METRE * metrics.pa_mpjpe(predicted[:, limbs], target[:, limbs]),
        pck=metrics.pck(errors),
        auc=metrics.auc(errors),
    )


class LiftingTask:
    """Feeds poses in a dataset's layout to a :class:`~meshgraph.models.Lifter`.

    Args:
        loss: ``"mse"``, as in the papers, or ``"distance"``, which is MPJPE itself.
    """

    monitor = "mpjpe"
    load = staticmethod(load_lifter)

    def __init__(self, loss: str = "distance") -> None:
        if loss not in ("mse", "distance"):
            raise ValueError(f"loss must be 'mse' or 'distance', got {loss!r}")
        self.loss_name = loss

    def loss(self, model: Lifter, poses: Poses, skeleton: Skeleton) -> Tensor:
        """The mean over poses and joints, in metres or square metres."""
        predicted, target = _prediction_and_target(model, poses, skeleton)
        if self.loss_name == "mse":
            return (predicted - target).square().mean()
        return (predicted - target).norm(dim=-1).mean()

    @torch.no_grad()
    def score(self, model: Lifter, data: RecordedPoses) -> dict[str, float]:
        """Errors in millimetres over all poses, then MPJPE for each group and the mean of those."""
        batch_tables = []
        for start in range(0, len(data.groups), _SCORING_BATCH_SIZE):
            rows = slice(start, start + _SCORING_BATCH_SIZE)
            poses = Poses(data.poses.keypoints[rows], data.poses.joints[rows])
            batch_tables.append(torch.stack(_pose_scores(model, poses, data.skeleton), 1))
        table = torch.cat(batch_tables)  # a row for each pose, and a column for each score
        scores = dict(zip(_PoseScores._fields, table.mean(0).tolist(), strict=True))

        mpjpe = _PoseScores(*table.unbind(1)).mpjpe
        by_group = {
            f"mpjpe/{name}": float(mpjpe[data.groups == group].mean())
            for group, name in enumerate(data.group_names)
        }
        scores["mpjpe_group_mean"] = sum(by_group.values()) / len(by_group)
        return scores | by_group
