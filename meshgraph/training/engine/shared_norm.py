"""Batch normalisation over all processes, on any device. ``nn.SyncBatchNorm`` needs GPUs."""

from typing import Any, override

import torch
from torch import Tensor, nn


class _SumOverProcesses(torch.autograd.Function):
    """A differentiable all-reduce. Every process gets the sum, so gradients are summed too."""

    @staticmethod
    @override
    def forward(ctx: Any, term: Tensor) -> Tensor:
        total = term.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    @override
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return _SumOverProcesses.apply(*grads)


class SharedBatchNorm1d(nn.BatchNorm1d):
    """Normalises ``[M, C]`` with the statistics of all processes' batches together."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    @override
    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)

        count = len(x) * torch.distributed.get_world_size()
        values = x.to(self.weight.dtype)  # under autocast, x is too imprecise for these sums
        mean = _SumOverProcesses.apply(values.sum(0)) / count
        variance = _SumOverProcesses.apply((values - mean).square().sum(0)) / count

        with torch.no_grad():
            unbiased_variance = variance * count / (count - 1)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(unbiased_variance, self.momentum)
            self.num_batches_tracked += 1

        normalized = (values - mean) * (variance + self.eps).rsqrt()
        return (normalized * self.weight + self.bias).to(x.dtype)


def share_normalization(model: nn.Module) -> None:
    """Switches the model's ``BatchNorm1d`` layers over, in place. The state dict stays the same."""
    for module in model.modules():
        if type(module) is nn.BatchNorm1d:
            module.__class__ = SharedBatchNorm1d
