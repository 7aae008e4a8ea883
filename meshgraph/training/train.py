"""``meshgraph train``."""

from pathlib import Path
from typing import Any

import lightning
from hydra.core.hydra_config import HydraConfig
from hydra.utils import instantiate
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from omegaconf import DictConfig, OmegaConf
from torch import nn

from meshgraph.datasets.cached import CachedFeatures
from meshgraph.datasets.protocols import EvaluationData, TrainingData
from meshgraph.io.atomic import atomic_path
from meshgraph.nn.fusion.acceleration import fuse_inference_in_place
from meshgraph.training.command import resolve_settings, run_with_hydra
from meshgraph.training.engine.module import TrainingModule
from meshgraph.training.engine.resuming import SafetensorsIO
from meshgraph.training.engine.run_folder import RunFolder
from meshgraph.training.engine.settings import LOG_EVERY, LoopSettings
from meshgraph.viz.curves import save_curves
from meshgraph.weights import describe, save_model

_PROGRESS_BAR_EVERY = 20  # steps


def _training_data(config: DictConfig, model: Any, folder: RunFolder) -> TrainingData:
    """The config's data, or if it asks for a cache, the backbone's features of that data."""
    data = instantiate(config.data.train, _convert_="all")
    cache = config.get("cache")
    if not cache:
        return data
    cache_folder = cache.folder or folder.path / "features"
    return CachedFeatures(data, model.backbone, cache.samples, cache_folder)


def _validation_examples(config: DictConfig) -> object | None:
    if not config.data.validation:
        return None
    data: EvaluationData = instantiate(config.data.validation, _convert_="all")
    return data.fixed()


def _trainer(settings: dict[str, Any], model: nn.Module, folder: RunFolder) -> lightning.Trainer:
    """A trainer that leaves validation, saving and batch sharding to the TrainingModule."""
    defaults = {"log_every_n_steps": min(settings["steps"], LOG_EVERY)}
    metadata = describe(model) | {"settings": settings}
    return lightning.Trainer(
        **(defaults | settings["trainer"]),
        max_steps=settings["steps"],
        logger=CSVLogger(folder.path, name="logs"),
        callbacks=[TQDMProgressBar(refresh_rate=_PROGRESS_BAR_EVERY)],
        plugins=[SafetensorsIO(metadata)],
        enable_checkpointing=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )


def _announce(trainer: lightning.Trainer, resume_from: Path | None) -> None:
    action = f"Resuming from {resume_from}" if resume_from else "Training"
    processes = f" in {trainer.world_size} processes" if trainer.world_size > 1 else ""
    print(f"{action} on {trainer.strategy.root_device.type}{processes}")


def _write_results(model: nn.Module, settings: dict[str, Any], folder: RunFolder) -> None:
    save_model(folder.final, model, half=settings["half"])
    with atomic_path(folder.path / "config.yaml") as temporary_path:
        OmegaConf.save(settings, temporary_path)
    save_curves(folder.path / "curves.png", folder.path.glob("logs/*/metrics.csv"))


def train(config: DictConfig) -> None:
    """Trains into the run's folder, continuing from its last checkpoint if it has one."""
    settings = resolve_settings(config)
    config = OmegaConf.create(settings)
    loop_settings = LoopSettings.from_config(config)
    folder = RunFolder(Path(HydraConfig.get().runtime.output_dir))
    resume_from = folder.state_to_resume(settings)

    lightning.seed_everything(config.seed, verbose=False)
    model = fuse_inference_in_place(instantiate(config.model, _convert_="all"))
    data = _training_data(config, model, folder)
    validation = _validation_examples(config)

    trainer = _trainer(settings, model, folder)
    if trainer.is_global_zero:
        _announce(trainer, resume_from)
    module = TrainingModule(
        model=model,
        task=instantiate(config.task),
        data=data,
        validation=validation,
        settings=loop_settings,
        folder=folder,
    )
    trainer.fit(module, ckpt_path=resume_from)

    if trainer.is_global_zero:
        _write_results(model, settings, folder)
        best = f", and those that validated best to {folder.best.name}" if validation else ""
        print(f"Wrote the last step's weights to {folder.final}{best}")


if __name__ == "__main__":
    run_with_hydra(train, "train")
