"""Registers kernels as ``torch.library`` ops, and tells when kernels can serve at all."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_library = torch.library.Library("meshgraph", "DEF")


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Asked outside the trace, where PyTorch 2.11 would say yes for every compilation."""
    return torch.compiler.is_exporting()


def needs_plain_ops() -> bool:
    """Whether export, tracing, ``torch.func`` or forward-mode AD is looking inside the op."""
    if torch.compiler.is_compiling():
        return _is_exporting() or torch._C._are_functorch_transforms_active()
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state() is not None
    )


def is_eager() -> bool:
    """Whether no compiler or dispatch mode needs to see the call."""
    return not torch.compiler.is_compiling() and not torch._C._len_torch_dispatch_stack()


def is_captured(tensor: Tensor) -> bool:
    """Whether a CUDA graph is recording the work on ``tensor``, which the host then cannot read."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def needs_grad(tensors: Iterable[Any]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if isinstance(tensor, Tensor) and tensor.requires_grad:
                return True
    return False


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """What autocast would turn ``tensor`` into for a matrix product, if anything."""
    if not torch._C._is_any_autocast_enabled() or tensor.dtype == torch.float64:
        return None
    device = tensor.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return None


def differentiable_gradients(
    twin: Callable[..., Sequence[Tensor]], inputs: Sequence[Any], grads: Sequence[Tensor | None]
) -> tuple[Tensor | None, ...]:
    """An op's gradients through its plain twin, for ``create_graph=True``."""
    # Fresh views keep the gradients apart when one tensor is passed as several arguments.
    args = [x.view_as(x) if needs_grad([x]) else x for x in inputs]
    pairs = [(y, g) for y, g in zip(twin(*args), grads, strict=False) if g is not None]
    outputs, given = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
    wanted = [x for x in args if needs_grad([x])]
    found = iter(torch.autograd.grad(outputs, wanted, given, create_graph=True, allow_unused=True))
    return tuple(next(found) if needs_grad([x]) else None for x in args)


def _eager_function(
    name: str, run: Callable[..., Any], setup: Callable[..., None], backward: Callable[..., Any]
) -> Any:
    """The op as an ``autograd.Function``, which needs a final list of tensors spelled out."""
    *fixed, last = inspect.signature(run).parameters.values()
    ends_in_list = last.annotation == list[Tensor]

    def forward(ctx: Any, *args: Any) -> Any:
        if ends_in_list:
            args = (*args[: len(fixed)], list(args[len(fixed) :]))
        output = run(*args)
        setup(ctx, args, output)
        return output

    def flat_backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        *singles, listed = backward(ctx, *grads)
        return *singles, *listed

    methods = {"forward": forward, "backward": flat_backward if ends_in_list else backward}
    return type(name, (torch.autograd.Function,), {k: staticmethod(v) for k, v in methods.items()})


class CustomOp:
    """``torch.ops.meshgraph.<name>``, with a short cut for eager calls.

    A round trip through the dispatcher takes longer than attention over a small mesh, so plain
    tensors in eager mode go straight to the same function.

    Args:
        name: The op's name.
        run: The implementation. Its annotations give the schema; the last may be ``list[Tensor]``.
        fake: Returns empty results, given the same arguments.
        setup: With ``backward``, as for :func:`torch.library.register_autograd`.
    """

    def __init__(
        self,
        name: str,
        run: Callable[..., Any],
        fake: Callable[..., Any],
        setup: Callable[..., None] | None = None,
        backward: Callable[..., Any] | None = None,
    ) -> None:
        # Inductor's CUDA graphs copy their inputs, which would hide a prepared pattern.
        tags = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)
        _library.define(name + torch.library.infer_schema(run, mutates_args=()), tags=tags)
        _library.impl(name, run, "CompositeExplicitAutograd")
        self.op = getattr(torch.ops.meshgraph, name).default
        torch.library.register_fake(self.op, fake, lib=_library)
        self._run = run
        self._apply = None
        if setup and backward:
            torch.library.register_autograd(self.op, backward, setup_context=setup, lib=_library)
            self._apply = _eager_function(name, run, setup, backward).apply

    def __call__(self, *args: Any) -> Any:
        if not is_eager() or type(args[0]) not in _PLAIN_TYPES:
            return self.op(*args)
        flat = (*args[:-1], *args[-1]) if isinstance(args[-1], list) else args
        return self._apply(*flat) if self._apply and needs_grad(flat) else self._run(*args)
