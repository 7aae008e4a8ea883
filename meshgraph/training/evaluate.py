"""``meshgraph evaluate``."""

import json

from hydra.utils import instantiate
from omegaconf import DictConfig
from torch import nn

from meshgraph.datasets.protocols import EvaluationData
from meshgraph.io.atomic import atomic_path
from meshgraph.nn.fusion.acceleration import fuse_inference_in_place
from meshgraph.training.command import resolve_settings, run_with_hydra
from meshgraph.training.engine.task import Task


def _check_encoding(model: nn.Module, data_target: str) -> None:
    """Refuses a lifter that would misread the data's keypoints."""
    needs_image_frame = getattr(model, "encoding", None) == "frame"
    if needs_image_frame and data_target.endswith("MocapPoses"):
        raise ValueError(
            "this model reads coordinates in an image's frame, which BVH files do not have"
        )


def _write_report(path: str, scores: dict[str, float]) -> None:
    if not path.endswith(".json"):
        raise ValueError(f"report must name a .json file, got {path}")
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(json.dumps(scores, indent=1) + "\n")


def evaluate(config: DictConfig) -> None:
    """Prints a checkpoint's scores on the test data, and writes them as JSON if asked to."""
    data_settings = resolve_settings(config.data.test)
    task: Task = instantiate(resolve_settings(config.task))
    model = fuse_inference_in_place(task.load(config.checkpoint))
    data: EvaluationData = instantiate(data_settings, _convert_="all")
    examples = data.fixed()
    _check_encoding(model, data_settings["_target_"])

    scores = task.score(model, examples)
    for name, value in scores.items():
        print(f"{name:<32}{value:9.3f}")
    if config.report:
        _write_report(config.report, scores)


if __name__ == "__main__":
    run_with_hydra(evaluate, "evaluate")
