"""The Lightning module that trains any model, given a task and data.

A step's batch and random numbers depend only on the seed and the step. So a resumed run continues
exactly, and several processes split the same batch that a single process would have had.
"""

import time
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader

from meshgraph.datasets.protocols import OnDevice, TrainingData
from meshgraph.datasets.seeding import combined_seed
from meshgraph.training.engine.batches import RemainingSteps, StepBatches
from meshgraph.training.engine.optimization import build_optimizer, rate_factor
from meshgraph.training.engine.run_folder import RunFolder
from meshgraph.training.engine.settings import LoopSettings
from meshgraph.training.engine.shared_norm import share_normalization
from meshgraph.training.engine.task import Task
from meshgraph.weights import save_model

_DROPOUT_STREAM = 1  # mixed into the seed, so that dropout's random numbers differ from the data's


class TrainingModule(lightning.LightningModule):
    """Trains ``model`` on ``task.loss``, and keeps the weights with the lowest ``task.monitor``.

    Args:
        data: Gives the batches. If it has a method ``to``, it is moved to the training device and
            makes them there, without workers.
        validation: The examples for ``task.score``, or ``None`` for no validation.
    """

    def __init__(
        self,
        *,
        model: nn.Module,
        task: Task,
        data: TrainingData,
        validation: object | None,
        settings: LoopSettings,
        folder: RunFolder,
    ) -> None:
        super().__init__()
        self.model = model
        self.task = task
        self.data = data
        self.validation = validation
        self.settings = settings
        self.folder = folder
        self.best_score = float("inf")
        self._start_time: float | None = None
        self._data_on_device = isinstance(data, OnDevice)
        # A value in the progress bar makes every step wait for the device.
        self._shows_values = not self._data_on_device

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            if self.settings.time_limit:
                raise ValueError("time_limit needs a single process, since clocks differ")
            share_normalization(self.model)

    def train_dataloader(self) -> DataLoader:
        workers = self.settings.workers
        if isinstance(self.data, OnDevice):
            self.data.to(self.trainer.strategy.root_device)
            workers = 0

        batches = StepBatches(
            self.data,
            seed=self.settings.seed,
            size=self.settings.batch_size,
            rank=self.global_rank,
            processes=self.trainer.world_size,
        )
        steps = RemainingSteps(self.trainer)
        return DataLoader(batches, batch_size=None, sampler=steps, num_workers=workers)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = build_optimizer(self.model, self.settings.optimizer)
        # A lambda, since the scheduler would try to save a bound method's state.
        schedule = LambdaLR(optimizer, lambda step: self._lr_factor(step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        self._start_time = time.monotonic()

    def training_step(self, batch: Any) -> Tensor:
        self._seed_dropout()
        loss = self.task.loss(self.model, batch, self.data.skeleton)
        self.log("loss", loss.detach(), prog_bar=self._shows_values, batch_size=1)
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        step = self.global_step
        if self._data_on_device and step % self.settings.log_every == 0:
            for logger in self.loggers:
                logger.log_metrics({"seconds": self._elapsed_seconds()}, step)

        out_of_time = self._fraction_of_time_left() == 0
        if out_of_time:
            self.trainer.should_stop = True

        is_last_step = out_of_time or step >= self.settings.steps
        if is_last_step or step % self.settings.validate_every == 0:
            if self.validation is not None and self.trainer.is_global_zero:
                self._validate()
            self.trainer.save_checkpoint(self.folder.last, weights_only=False)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["best"] = self.best_score

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.best_score = checkpoint["best"]

    def _seed_dropout(self) -> None:
        seed = combined_seed(
            self.settings.seed, self.global_step, self.global_rank, _DROPOUT_STREAM
        )
        if self.device.type == "cpu":
            # torch.manual_seed would seed every kind of accelerator too, which takes longer.
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def _validate(self) -> None:
        """Logs the task's scores, and saves the weights if they are the best so far."""
        self.model.eval()
        scores = self.task.score(self.model, self.validation)
        self.model.train()

        row = {f"validation/{name}": value for name, value in scores.items()}
        for logger in self.loggers:
            logger.log_metrics(row, self.global_step)
            logger.save()

        score = scores[self.task.monitor]
        self.log(
            self.task.monitor,
            score,
            prog_bar=self._shows_values,
            logger=False,
            rank_zero_only=True,
            batch_size=1,
        )
        if score < self.best_score:
            self.best_score = score
            save_model(self.folder.best, self.model)

    def _lr_factor(self, step: int) -> float:
        scheduled = rate_factor(step, self.settings.steps, self.settings.optimizer)
        return min(scheduled, self._fraction_of_time_left())

    def _elapsed_seconds(self) -> float:
        if self._start_time is None:
            return 0.0
        return time.monotonic() - self._start_time

    def _fraction_of_time_left(self) -> float:
        """Falls from 1 to 0 over ``time_limit``, and stays at 1 without one."""
        if self.settings.time_limit is None:
            return 1.0
        return max(1 - self._elapsed_seconds() / self.settings.time_limit, 0.0)
