"""Muon (Jordan et al., 2024), which steps along the orthogonalised momentum of a weight matrix."""

import math
from collections.abc import Iterable
from typing import Any, override

import torch
from torch import Tensor

from meshgraph.ops.linear import linear

_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_MUON_GROUP = 1  # the index of its parameter group
_MOMENTUM = 0.95
_ONE_MINUS_MOMENTUM = 0.05  # 1 - 0.95 is not exactly this in floating point
_ADAMW_STEP_RMS = 0.2  # steps are scaled to AdamW's usual size, so that one rate suits both


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Brings every singular value near 1, by the Newton-Schulz iteration.

    Each step is ``X = a X + (b G + c G^2) X``, with the Gram matrix ``G = X @ X.T``.
    """
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if is_tall else matrix  # the wide form has the smaller Gram matrix

    x = wide / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = linear(x, x)  # linear(p, q) is p @ q.T
        polynomial = c * linear(gram, gram) + b * gram
        x = a * x + linear(polynomial, x.T)
    return x.T if is_tall else x


class MuonAdamW(torch.optim.AdamW):
    """Muon for the ``matrices``, and AdamW without weight decay for the ``others``.

    Both use one learning rate. ``torch.optim.Muon`` would not do, since it takes only 2D
    parameters.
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

        muon_group = self.param_groups[_MUON_GROUP]
        for weight in muon_group["params"]:
            if weight.grad is not None:
                with torch.no_grad(), torch.autocast(weight.device.type, enabled=False):
                    self._muon_step(
                        weight, weight.grad, muon_group["lr"], muon_group["weight_decay"]
                    )
                weight.grad = None  # so that AdamW skips it

        super().step()
        return loss

    def _muon_step(self, weight: Tensor, grad: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
            state["step"] = torch.zeros(())  # AdamW expects one when it loads a state

        momentum = state["momentum"]
        momentum.lerp_(grad, _ONE_MINUS_MOMENTUM)
        nesterov = grad.lerp(momentum, _MOMENTUM)
        direction = _orthogonalize(nesterov.flatten(1))
        lr_scale = _ADAMW_STEP_RMS * math.sqrt(max(direction.shape))

        weight.mul_(1 - lr * weight_decay)
        weight.sub_(direction.reshape_as(weight), alpha=lr * lr_scale)
