"""Registers a kernel as a ``torch.library`` op whose arguments and gradients go by name.

PyTorch wants an op's arguments, and its gradients, as one flat row. An op here takes a
``NamedTuple`` and returns its gradients in another, and this module alone counts positions.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, get_type_hints

import torch
from torch import Tensor

from meshgraph.ops.runtime.modes import is_eager, needs_grad

PLAIN_TENSOR_TYPES = (Tensor, torch.nn.Parameter)

_library = torch.library.Library("meshgraph", "DEF")


def _is_record(kind: Any) -> bool:
    return hasattr(kind, "_fields")


def _schema(arguments: type, result: Any) -> str:
    parameters = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=kind)
        for name, kind in get_type_hints(arguments).items()
    ]
    if _is_record(result):
        result = tuple[*get_type_hints(result).values()]  # type: ignore[misc]

    def prototype() -> None: ...

    vars(prototype)["__signature__"] = inspect.Signature(parameters, return_annotation=result)
    return torch.library.infer_schema(prototype, mutates_args=())


class CustomOp[Arguments: tuple[Any, ...], Result]:
    """``torch.ops.meshgraph.<name>``, with a short cut for eager calls.

    A round trip through the dispatcher takes longer than attention over a small mesh, so plain
    tensors in eager mode go straight to the same function.

    Args:
        name: The op's name.
        run: The implementation, whose annotations give the schema. It takes a ``NamedTuple``, of
            which the first field is a tensor and only the last may be a ``list[Tensor]``. It
            returns a tensor, a list of them or a ``NamedTuple`` of them.
        fake: Returns an empty result, given the same arguments.
        setup: ``setup(ctx, arguments, result)`` keeps what ``backward`` needs.
        backward: ``backward(ctx, grad)``, where ``grad`` is built like the result. It returns a
            ``NamedTuple`` of gradients, named as the arguments are. Those it lacks have none.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[Arguments], Result],
        fake: Callable[[Arguments], Result],
        setup: Callable[[Any, Arguments, Result], None] | None = None,
        backward: Callable[[Any, Any], tuple[Any, ...]] | None = None,
    ) -> None:
        arguments, result = get_type_hints(run).values()
        self._run = run
        self._arguments = arguments
        self._result = result if _is_record(result) else None
        self._ends_in_list = [*get_type_hints(arguments).values()][-1] == list[Tensor]

        # Inductor's CUDA graphs copy their inputs, which would hide a prepared pattern.
        tags = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)
        _library.define(name + _schema(arguments, result), tags=tags)
        _library.impl(name, self._by_position(run), "CompositeExplicitAutograd")
        self.op = getattr(torch.ops.meshgraph, name).default
        torch.library.register_fake(self.op, self._by_position(fake), lib=_library)
        self._apply = None
        if setup and backward:
            self._register_gradient(setup, backward)
            self._apply = self._eager_function(name, setup, backward).apply

    def _named(self, result: Any) -> Any:
        return result if self._result is None else self._result(*result)

    def _unnamed(self, result: Any) -> Any:
        return result if self._result is None else tuple(result)

    def _by_position(self, function: Callable[[Arguments], Result]) -> Callable[..., Any]:
        return lambda *values: self._unnamed(function(self._arguments(*values)))

    def _gradient_row(
        self, backward: Callable[..., Any], ctx: Any, grads: Sequence[Any]
    ) -> list[Any]:
        """A gradient or ``None`` for each argument."""
        named = backward(ctx, grads[0] if self._result is None else self._result(*grads))
        return [getattr(named, name, None) for name in self._arguments._fields]

    def _register_gradient(self, setup: Callable[..., None], backward: Callable[..., Any]) -> None:
        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            setup(ctx, self._arguments(*inputs), self._named(output))

        def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            return tuple(self._gradient_row(backward, ctx, grads))

        torch.library.register_autograd(
            self.op, differentiate, setup_context=setup_context, lib=_library
        )

    def _eager_function(
        self, name: str, setup: Callable[..., None], backward: Callable[..., Any]
    ) -> Any:
        """The op as an ``autograd.Function``, which needs a final list of tensors spelled out."""
        last = len(self._arguments._fields) - 1

        def forward(ctx: Any, *values: Any) -> Any:
            if self._ends_in_list:
                values = (*values[:last], list(values[last:]))
            arguments = self._arguments(*values)
            result = self._run(arguments)
            setup(ctx, arguments, result)
            return self._unnamed(result)

        def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            return self._spelled_out(self._gradient_row(backward, ctx, grads))

        methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
        return type(name, (torch.autograd.Function,), methods)

    def _spelled_out(self, row: Sequence[Any]) -> tuple[Any, ...]:
        return (*row[:-1], *row[-1]) if self._ends_in_list else tuple(row)

    def __call__(self, arguments: Arguments) -> Result:
        if not is_eager() or type(arguments[0]) not in PLAIN_TENSOR_TYPES:
            return self._named(self.op(*arguments))
        values = self._spelled_out(arguments)
        if self._apply and needs_grad(values):
            return self._named(self._apply(*values))
        return self._run(arguments)
