"""What factorizing a network changed, layer by layer. Fewer parameters need not mean less time."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from meshgraph.nn.tucker.tucker_conv import TuckerConv2d

_SECONDS = 0.03  # for each timing


class LayerReport(NamedTuple):
    """Each pair holds the figure before and after."""

    name: str
    ranks: tuple[int, int] | None
    """``None`` for a convolution that was left alone."""
    error: float
    """The norm of the kernel's change, as a share of the kernel's."""
    parameters: tuple[int, int]
    milliseconds: tuple[float, float]
    """For one call; NaN if the example did not reach the layer."""


class FactorizationReport(NamedTuple):
    """Prints as a table."""

    layers: list[LayerReport]
    total: LayerReport
    """The whole model. Its error is that of the kernels together."""

    def __str__(self) -> str:
        width = max(len(row.name) for row in (*self.layers, self.total))
        lines = [
            f"{'layer':<{width}}  {'ranks':>9}  error  {'parameters':^24}  {'milliseconds':^20}"
        ]
        for name, ranks, error, (large, small), (slow, fast) in (*self.layers, self.total):
            shown = f"{ranks[0]}, {ranks[1]}" if ranks else "-"
            lines.append(
                f"{name:<{width}}  {shown:>9}  {error:5.3f}  {large:>10,} -> {small:>10,}  "
                f"{slow:8.3f} -> {fast:8.3f}"
            )
        return "\n".join(lines)


def _milliseconds(module: nn.Module, args: tuple[Any, ...] | None) -> float:
    from torch.utils.benchmark import Timer

    if args is None:
        return float("nan")
    module(*args)  # compiles what it needs
    timer = Timer("module(*args)", globals=locals(), num_threads=torch.get_num_threads())
    return 1e3 * timer.blocked_autorange(min_run_time=_SECONDS).median


def _inputs(model: nn.Module, example: tuple[Any, ...]) -> dict[nn.Module, tuple[Any, ...]]:
    seen: dict[nn.Module, tuple[Any, ...]] = {}
    convs = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    hooks = [conv.register_forward_pre_hook(seen.__setitem__) for conv in convs]
    model(*example)
    for hook in hooks:
        hook.remove()
    return seen


@torch.no_grad()
def factorization_report(
    model: nn.Module, factorized: nn.Module, *example: Tensor
) -> FactorizationReport:
    """Compares each convolution of ``model`` with its counterpart, timed in inference.

    Args:
        example: The arguments of one call, of the size that will be used.
    """
    model, factorized = copy.deepcopy(model).eval(), copy.deepcopy(factorized).eval()

    def row(name: str, ranks: Any, error: float, args: Any, *pair: nn.Module) -> LayerReport:
        counts: Any = tuple(sum(p.numel() for p in module.parameters()) for module in pair)
        times: Any = tuple(_milliseconds(module, args) for module in pair)
        return LayerReport(name, ranks, error, counts, times)

    inputs, layers, sums = _inputs(model, example), [], torch.zeros(2, dtype=torch.float64)
    for name, conv in model.named_modules():
        if isinstance(conv, nn.Conv2d):
            other: Any = factorized.get_submodule(name)
            kernels = torch.stack([other.weight - conv.weight, conv.weight]).cpu().double()
            sums += (squares := kernels.flatten(1).square().sum(1))
            ranks = other.ranks if isinstance(other, TuckerConv2d) else None
            layers.append(row(name, ranks, _share(squares), inputs.get(conv), conv, other))
    return FactorizationReport(
        layers, row("whole model", None, _share(sums), example, model, factorized)
    )


def _share(squares: Tensor) -> float:
    return float((squares[0] / squares[1]).nan_to_num().sqrt())
