"""The optimiser and the learning rate's schedule."""

import math
from collections.abc import Iterable
from typing import Any, override

import torch
from torch import Tensor, nn

from meshgraph.ops.linear import linear


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Brings every singular value near 1, by five Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = linear(x, x)
        x = 3.4445 * x + linear(2.0315 * linear(gram, gram) - 4.775 * gram, x.T)
    return x.T if tall else x


class MuonAdamW(torch.optim.AdamW):
    """Muon for the ``matrices``, and AdamW for the ``others``, at one learning rate.

    ``torch.optim.Muon`` takes only 2D parameters, and no others beside them.
    """

    def __init__(
        self, matrices: Iterable[Tensor], others: Iterable[Tensor], lr: float, weight_decay: float
    ) -> None:
        groups: list[dict[str, Any]] = [
            {"params": list(others), "weight_decay": 0.0},
            {"params": list(matrices)},
        ]
        super().__init__(groups, lr, weight_decay=weight_decay, foreach=True)

    @override
    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        group = self.param_groups[1]
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            # AdamW expects one when it loads.
            self.state[weight].setdefault("step", torch.zeros(()))
            with torch.no_grad(), torch.autocast(weight.device.type, enabled=False):
                direction = _orthogonalize(
                    weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95).flatten(1)
                )
                size = 0.2 * math.sqrt(max(direction.shape))  # as large as AdamW's step
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                    direction.reshape_as(weight), alpha=group["lr"] * size
                )
            weight.grad = None  # which makes AdamW pass it over
        super().step()
        return loss


def build_optimizer(
    model: nn.Module, name: str, lr: float, weight_decay: float, trunk_lr: float | None = None
) -> torch.optim.Optimizer:
    """``"adam"``, or ``"muon"`` for weight matrices whose sides are all at least 32.

    Args:
        trunk_lr: If given, the pretrained ``backbone`` gets AdamW at this rate, without decay.
    """
    if name not in ("adam", "muon"):
        raise ValueError(f"optimizer.name must be 'adam' or 'muon', got {name!r}")
    trained = {key: p for key, p in model.named_parameters() if p.requires_grad}
    trunk = [trained.pop(k) for k in list(trained) if trunk_lr and k.startswith("backbone.")]
    if name == "adam":
        optimizer = torch.optim.AdamW(trained.values(), lr, weight_decay=weight_decay, foreach=True)
    else:
        matrices = [
            trained.pop(key)
            for key, p in list(trained.items())
            if key.endswith("weight") and p.dim() > 1 and min(p.flatten(1).shape) >= 32
        ]
        optimizer = MuonAdamW(matrices, trained.values(), lr, weight_decay)
    if trunk:
        optimizer.add_param_group({"params": trunk, "lr": trunk_lr, "weight_decay": 0.0})
    return optimizer


def rate_factor(
    step: int, steps: int, warmup: int, halve_every: int | None, drop_at: int | None = None
) -> float:
    """A linear warm-up; then halving at intervals, one drop to a tenth, or a straight line to 0."""
    decay = 0.5 ** (step // halve_every) if halve_every else 1 - step / steps
    if drop_at:
        decay = 0.1 if step >= drop_at else 1.0
    return min(1, (step + 1) / max(warmup, 1)) * decay
