"""What the ops' backward passes share: keeping a record, and second derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.runtime.modes import needs_grad


def save_record(ctx: Any, record: tuple[Any, ...]) -> None:
    """Keeps a flat ``NamedTuple`` for the backward pass, its tensors by ``save_for_backward``."""
    ctx.save_for_backward(*[value if isinstance(value, Tensor) else None for value in record])
    ctx.record_type = type(record)
    ctx.record_constants = [None if isinstance(value, Tensor) else value for value in record]


def saved_record(ctx: Any) -> Any:
    """What :func:`save_record` kept."""
    fields = zip(ctx.saved_tensors, ctx.record_constants, strict=True)
    return ctx.record_type(*[constant if tensor is None else tensor for tensor, constant in fields])


def differentiable_gradients(
    twin: Callable[..., Sequence[Tensor]], inputs: Sequence[Any], grads: Sequence[Tensor | None]
) -> tuple[Tensor | None, ...]:
    """A gradient or ``None`` for each input, through the op's plain twin, for ``create_graph``.

    Args:
        twin: Takes the inputs by position.
        grads: Those of the twin's first outputs, or ``None`` where one is unused.
    """
    # Fresh views keep the gradients apart when one tensor is passed as several arguments.
    inputs = [x.view_as(x) if needs_grad([x]) else x for x in inputs]

    outputs = []
    grad_outputs = []
    for output, grad in zip(twin(*inputs), grads, strict=False):
        if grad is not None and output.requires_grad:
            outputs.append(output)
            grad_outputs.append(grad)

    leaves = [x for x in inputs if needs_grad([x])]
    leaf_grads = iter(
        torch.autograd.grad(outputs, leaves, grad_outputs, create_graph=True, allow_unused=True)
    )
    return tuple(next(leaf_grads) if needs_grad([x]) else None for x in inputs)
