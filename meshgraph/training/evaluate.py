"""``meshgraph evaluate``."""

import json

from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from meshgraph.io.atomic import atomic_path
from meshgraph.training.command import run_with_hydra


def evaluate(config: DictConfig) -> None:
    """Prints a checkpoint's scores on the test data, and writes them as JSON if asked to."""
    OmegaConf.to_container(config.data.test, resolve=True, throw_on_missing=True)
    task = instantiate(config.task)
    model, data = (
        task.load(config.checkpoint),
        instantiate(config.data.test, _convert_="all").fixed(),
    )
    if getattr(model, "encoding", None) == "frame" and config.data.test._target_.endswith(
        "MocapPoses"
    ):
        raise ValueError(
            "this model reads coordinates in an image's frame, which BVH files do not have"
        )
    scores = task.score(model, data)
    print("\n".join(f"{name:<32}{value:9.3f}" for name, value in scores.items()))
    if config.report:
        if not config.report.endswith(".json"):
            raise ValueError(f"report must name a .json file, got {config.report}")
        with atomic_path(config.report) as scratch:
            scratch.write_text(json.dumps(scores, indent=1) + "\n")


if __name__ == "__main__":
    run_with_hydra(evaluate, "evaluate")
