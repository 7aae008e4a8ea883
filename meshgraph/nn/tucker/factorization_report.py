"""What factorizing a network changed, layer by layer. Fewer parameters need not mean less time."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from meshgraph.nn.tucker.tucker_conv import TuckerConv2d

type _Arguments = tuple[Any, ...]

_SECONDS_PER_TIMING = 0.03


class LayerReport(NamedTuple):
    """Each pair holds the figure before and after."""

    name: str
    ranks: tuple[int, int] | None
    """``None`` for a convolution that was left alone."""
    error: float
    """The relative error: the norm of the kernel's change over the norm of the kernel."""
    parameters: tuple[int, int]
    milliseconds: tuple[float, float]
    """For one call; NaN if the example did not reach the layer."""


class FactorizationReport(NamedTuple):
    """Prints as a table."""

    layers: list[LayerReport]
    total: LayerReport
    """The whole model. Its error is that of the kernels together."""

    def __str__(self) -> str:
        rows = [*self.layers, self.total]
        width = max(len(row.name) for row in rows)
        header = f"{'layer':<{width}}  {'ranks':>9}  error  "
        header += f"{'parameters':^24}  {'milliseconds':^20}"
        return "\n".join([header, *(_format_row(row, width) for row in rows)])


def _format_row(row: LayerReport, name_width: int) -> str:
    ranks = f"{row.ranks[0]}, {row.ranks[1]}" if row.ranks else "-"
    parameters = "{:>10,} -> {:>10,}".format(*row.parameters)
    milliseconds = "{:8.3f} -> {:8.3f}".format(*row.milliseconds)
    return f"{row.name:<{name_width}}  {ranks:>9}  {row.error:5.3f}  {parameters}  {milliseconds}"


@torch.no_grad()
def factorization_report(
    model: nn.Module, factorized: nn.Module, *example: Tensor
) -> FactorizationReport:
    """Compares each convolution of ``model`` with its counterpart, timed in inference.

    Args:
        example: The arguments of one call, of the size that will be used.
    """
    model = copy.deepcopy(model).eval()
    factorized = copy.deepcopy(factorized).eval()
    conv_inputs = _record_conv_inputs(model, example)

    layers = []
    total_squared_norms = torch.zeros(2, dtype=torch.float64)
    for name, conv in model.named_modules():
        if isinstance(conv, nn.Conv2d):
            counterpart = factorized.get_submodule(name)
            squared_norms = _squared_norms(conv, counterpart)
            total_squared_norms += squared_norms
            layers.append(_compare(name, conv, counterpart, squared_norms, conv_inputs.get(conv)))

    total = _compare("whole model", model, factorized, total_squared_norms, example)
    return FactorizationReport(layers, total._replace(ranks=None))


def _record_conv_inputs(model: nn.Module, example: _Arguments) -> dict[nn.Module, _Arguments]:
    """The arguments that each convolution gets when ``model`` is called on ``example``."""
    inputs: dict[nn.Module, _Arguments] = {}

    def record(conv: nn.Module, arguments: _Arguments) -> None:
        inputs[conv] = arguments

    convs = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    hooks = [conv.register_forward_pre_hook(record) for conv in convs]
    model(*example)
    for hook in hooks:
        hook.remove()
    return inputs


def _squared_norms(conv: nn.Conv2d, counterpart: Any) -> Tensor:
    """``[2]``: the squared norm of the kernel's change, and that of the kernel."""
    change = counterpart.weight - conv.weight
    kernels = torch.stack([change, conv.weight]).cpu().double()
    return kernels.flatten(1).square().sum(1)


def _compare(
    name: str,
    before: nn.Module,
    after: nn.Module,
    squared_norms: Tensor,
    arguments: _Arguments | None,
) -> LayerReport:
    squared_change, squared_kernel = squared_norms
    return LayerReport(
        name=name,
        ranks=after.ranks if isinstance(after, TuckerConv2d) else None,
        error=float((squared_change / squared_kernel).nan_to_num().sqrt()),
        parameters=(_parameter_count(before), _parameter_count(after)),
        milliseconds=(_milliseconds(before, arguments), _milliseconds(after, arguments)),
    )


def _parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _milliseconds(module: nn.Module, arguments: _Arguments | None) -> float:
    from torch.utils.benchmark import Timer

    if arguments is None:
        return float("nan")
    module(*arguments)  # warm-up, which compiles any kernels
    timer = Timer(
        "module(*arguments)",
        globals={"module": module, "arguments": arguments},
        num_threads=torch.get_num_threads(),
    )
    return 1e3 * timer.blocked_autorange(min_run_time=_SECONDS_PER_TIMING).median
