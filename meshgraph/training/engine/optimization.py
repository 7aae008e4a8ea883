"""The optimiser and the learning rate's schedule."""

from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from meshgraph.training.engine.muon import MuonAdamW
from meshgraph.training.engine.settings import OptimizerSettings

_MUON_MIN_SIDE = 32
_LR_FACTOR_AFTER_DROP = 0.1


def _suits_muon(name: str, parameter: Tensor) -> bool:
    """Whether it is a weight matrix, or a flattened kernel, whose sides are both long enough."""
    if not name.endswith("weight") or parameter.dim() < 2:
        return False
    return min(parameter.flatten(1).shape) >= _MUON_MIN_SIDE


def build_optimizer(model: nn.Module, settings: OptimizerSettings) -> Optimizer:
    """An optimiser for those parameters of ``model`` that require a gradient.

    A saved state refers to parameters by position, so resuming depends on the order of the groups.
    """
    if settings.name not in ("adam", "muon"):
        raise ValueError(f"optimizer.name must be 'adam' or 'muon', got {settings.name!r}")

    trunk = []
    matrices = []
    others = []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if settings.trunk_lr and name.startswith("backbone."):
            trunk.append(parameter)
        elif settings.name == "muon" and _suits_muon(name, parameter):
            matrices.append(parameter)
        else:
            others.append(parameter)

    if settings.name == "adam":
        optimizer = AdamW(others, settings.lr, weight_decay=settings.weight_decay, foreach=True)
    else:
        optimizer = MuonAdamW(matrices, others, settings.lr, settings.weight_decay)
    if trunk:
        optimizer.add_param_group({"params": trunk, "lr": settings.trunk_lr, "weight_decay": 0.0})
    return optimizer


def rate_factor(step: int, steps: int, settings: OptimizerSettings) -> float:
    """The share of the full learning rate at ``step``, in a run of ``steps``."""
    if settings.drop_at:
        decay = _LR_FACTOR_AFTER_DROP if step >= settings.drop_at else 1.0
    elif settings.halve_every:
        decay = 0.5 ** (step // settings.halve_every)
    else:
        decay = 1 - step / steps

    warmup = min(1, (step + 1) / max(settings.warmup, 1))
    return warmup * decay
