"""The Lightning module that trains any model, given a task and data.

A step's batch and random numbers depend only on the seed and the step. So a resumed run continues
exactly, and several processes share out the very batch that one would have had.
"""

import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning_utilities import apply_to_collection
from omegaconf import DictConfig
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from meshgraph.datasets.lifting.recorded import generator
from meshgraph.training.engine.optimization import build_optimizer, rate_factor
from meshgraph.training.engine.shared_norm import share_normalization
from meshgraph.weights import save_model

BEST, LAST = "best.safetensors", "last.safetensors"


class _Batches(Dataset):
    def __init__(self, data: Any, seed: int, size: int, rank: int, processes: int) -> None:
        if size % processes:
            raise ValueError(f"batch_size {size} must be a multiple of the {processes} processes")
        self.draw, self.share = (
            functools.partial(data.batch, seed, size=size),
            slice(rank, None, processes),
        )

    def __getitem__(self, step: int) -> Any:
        batch = self.draw(step)
        return apply_to_collection(batch, Tensor, lambda column: column[self.share])


class _RemainingSteps:
    def __init__(self, trainer: lightning.Trainer) -> None:
        self.trainer = trainer

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.trainer.global_step, self.trainer.max_steps))

    def __len__(self) -> int:
        return self.trainer.max_steps


class TrainingModule(lightning.LightningModule):
    """Trains ``model`` on ``task.loss``, and keeps the weights with the least ``task.monitor``.

    Data that has a method ``to`` is given the device, and makes its batches there, without workers.
    """

    def __init__(
        self, model: Any, task: Any, data: Any, validation: Any, config: DictConfig, folder: Path
    ) -> None:
        super().__init__()
        self.model, self.task, self.data, self.validation = model, task, data, validation
        self.config, self.folder, self.best = config, folder, float("inf")
        self.time_limit: float | None = config.get("time_limit")
        if self.time_limit is not None and self.time_limit <= 0:
            raise ValueError(f"time_limit must be positive, got {self.time_limit}")
        self._started: float | None = None
        self._data_on_device = hasattr(data, "to")
        # A value in the progress bar makes every step wait for the device.
        self._shows_values = not self._data_on_device

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            if self.time_limit:
                raise ValueError("time_limit needs a single process, since clocks differ")
            share_normalization(self.model)

    def on_train_start(self) -> None:
        self._started = time.monotonic()

    def _seconds(self) -> float:
        return 0.0 if self._started is None else time.monotonic() - self._started

    def _time_left(self) -> float:
        """As a share of ``time_limit``, or 1 without one."""
        return 1.0 if self.time_limit is None else max(1 - self._seconds() / self.time_limit, 0.0)

    def _rate_factor(self, step: int) -> float:
        options = self.config.optimizer
        planned = rate_factor(
            step, self.config.steps, options.warmup, options.halve_every, options.get("drop_at")
        )
        return min(planned, self._time_left())

    def train_dataloader(self) -> DataLoader:
        if self._data_on_device:
            self.data.to(self.trainer.strategy.root_device)
        workers = 0 if self._data_on_device else self.config.workers
        batches = _Batches(
            self.data,
            self.config.seed,
            self.config.batch_size,
            self.global_rank,
            self.trainer.world_size,
        )
        return DataLoader(batches, None, sampler=_RemainingSteps(self.trainer), num_workers=workers)

    def configure_optimizers(self) -> Any:
        options = self.config.optimizer
        optimizer = build_optimizer(
            self.model, options.name, options.lr, options.weight_decay, options.get("trunk_lr")
        )
        # A lambda, since the scheduler would try to save a bound method's state.
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self._rate_factor(step)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def training_step(self, batch: Any) -> Tensor:
        seed = generator(self.config.seed, self.global_step, self.global_rank, 1).initial_seed()
        # For dropout.
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(seed)
        loss = self.task.loss(self.model, batch, self.data.skeleton)
        self.log("loss", loss.detach(), prog_bar=self._shows_values, batch_size=1)
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        step = self.global_step
        if self._data_on_device and step % self.config.trainer.get("log_every_n_steps", 50) == 0:
            for logger in self.loggers:
                logger.log_metrics({"seconds": self._seconds()}, step)
        if not self._time_left():
            self.trainer.should_stop = True
        elif step % self.config.validate_every and step < self.config.steps:
            return
        if self.validation is not None and self.trainer.is_global_zero:
            scores = self.task.score(self.model.eval(), self.validation)
            self.model.train()
            for logger in self.loggers:
                logger.log_metrics(
                    {f"validation/{name}": value for name, value in scores.items()}, step
                )
                logger.save()
            self.log(
                self.task.monitor,
                scores[self.task.monitor],
                prog_bar=self._shows_values,
                logger=False,
                rank_zero_only=True,
                batch_size=1,
            )
            if scores[self.task.monitor] < self.best:
                self.best = scores[self.task.monitor]
                save_model(self.folder / BEST, self.model)
        self.trainer.save_checkpoint(self.folder / LAST, weights_only=False)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["best"] = self.best

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.best = checkpoint["best"]
