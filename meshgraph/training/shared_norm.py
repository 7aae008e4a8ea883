"""Batch normalisation over all processes, on any device. PyTorch's own needs GPUs."""

from typing import Any, override

import torch
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce


class SharedBatchNorm1d(nn.BatchNorm1d):
    """For ``[M, C]``. Several processes then train as one would on their joined batches."""

    @override
    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        state: Any = self
        count = len(x) * torch.distributed.get_world_size()
        exact = x.to(self.weight.dtype)
        mean = all_reduce(exact.sum(0)) / count
        variance = all_reduce((exact - mean).square().sum(0)) / count
        with torch.no_grad():
            state.running_mean.lerp_(mean, self.momentum)
            state.running_var.lerp_(variance * count / (count - 1), self.momentum)
            state.num_batches_tracked += 1
        return ((exact - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias).to(
            x.dtype
        )


def share_normalization(model: nn.Module) -> None:
    """Switches the model's ``BatchNorm1d`` layers over, in place. The state dict stays the same."""
    for module in model.modules():
        if type(module) is nn.BatchNorm1d:
            module.__class__ = SharedBatchNorm1d
