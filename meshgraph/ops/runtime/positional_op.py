"""Registers kernels as ``torch.library`` ops, and tells when kernels can serve at all."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.runtime.modes import is_eager, needs_grad

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_library = torch.library.Library("meshgraph", "FRAGMENT")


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
