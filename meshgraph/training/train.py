"""``meshgraph train``."""

from pathlib import Path
from typing import Any

import lightning
from hydra.core.hydra_config import HydraConfig
from hydra.utils import instantiate
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from omegaconf import DictConfig, OmegaConf

from meshgraph.datasets.cached import CachedFeatures
from meshgraph.io.atomic import atomic_path
from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.training.command import run_with_hydra
from meshgraph.training.engine.module import BEST, LAST, TrainingModule
from meshgraph.training.engine.resuming import SafetensorsIO
from meshgraph.viz.curves import save_curves
from meshgraph.weights import describe, save_model

FINAL = "final.safetensors"
_LOG_EVERY = 50  # steps
_MAY_CHANGE = ("output", "trainer", "workers", "validate_every", "half")  # when a run resumes


def _resume_from(folder: Path, settings: dict[str, Any]) -> Path | None:
    """The state to continue from. A folder that holds another run is left alone."""
    if not (folder / LAST).exists():
        if (folder / FINAL).exists():
            raise ValueError(f"{folder} holds a finished run; choose another output=")
        return None
    stored = read_checkpoint(folder / LAST)[1].get("settings", {})
    if changed := [
        key for key in settings if key not in _MAY_CHANGE and settings[key] != stored.get(key)
    ]:
        raise ValueError(
            f"{folder} holds a run with another {', '.join(changed)}; choose another output="
        )
    return folder / LAST


def train(config: DictConfig) -> None:
    """Trains into the run's folder, continuing from its last checkpoint if it has one."""
    settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if min(config.steps, config.batch_size, config.validate_every) < 1:
        raise ValueError("steps, batch_size and validate_every must be positive")
    folder = Path(HydraConfig.get().runtime.output_dir)
    last = _resume_from(folder, settings)
    lightning.seed_everything(config.seed, verbose=False)
    model = instantiate(config.model, _convert_="all")
    data = instantiate(config.data.train, _convert_="all")
    if cache := config.get("cache"):
        data = CachedFeatures(
            data, model.backbone, cache.samples, cache.folder or folder / "features"
        )
    validation = (
        instantiate(config.data.validation, _convert_="all").fixed()
        if config.data.validation
        else None
    )
    defaults = {"log_every_n_steps": min(config.steps, _LOG_EVERY)}
    trainer = lightning.Trainer(
        **(defaults | settings["trainer"]),
        max_steps=config.steps,
        logger=CSVLogger(folder, "logs"),
        callbacks=[TQDMProgressBar(refresh_rate=20)],
        plugins=[SafetensorsIO(describe(model) | {"settings": settings})],
        enable_checkpointing=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
    if trainer.is_global_zero:
        start = f"Resuming from {last}" if last else "Training"
        processes = f" in {trainer.world_size} processes" if trainer.world_size > 1 else ""
        print(f"{start} on {trainer.strategy.root_device.type}{processes}")
    trainer.fit(
        TrainingModule(model, instantiate(config.task), data, validation, config, folder),
        ckpt_path=last,
    )
    if trainer.is_global_zero:
        save_model(folder / FINAL, model, config.half)
        with atomic_path(folder / "config.yaml") as scratch:
            OmegaConf.save(settings, scratch)
        save_curves(folder / "curves.png", folder.glob("logs/*/metrics.csv"))
        best = f", and those that validated best to {BEST}" if validation else ""
        print(f"Wrote the last step's weights to {folder / FINAL}{best}")


if __name__ == "__main__":
    run_with_hydra(train, "train")
