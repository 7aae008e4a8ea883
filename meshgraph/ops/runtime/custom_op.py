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


def _spell_out_list(row: Sequence[Any]) -> tuple[Any, ...]:
    """``(a, b, [c, d]) -> (a, b, c, d)``."""
    return (*row[:-1], *row[-1])


def _schema(arguments: type, result: Any) -> str:
    """The op's schema, which PyTorch infers from a function that takes the record's fields."""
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
            returns a tensor or a ``NamedTuple`` of them; without ``backward``, also a list.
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
        arguments_type, result_type = get_type_hints(run).values()
        *_, last_type = get_type_hints(arguments_type).values()
        self._run = run
        self._arguments_record = arguments_type
        self._result_record = result_type if _is_record(result_type) else None
        self._ends_in_list = last_type == list[Tensor]

        # Inductor's CUDA graphs copy their inputs, which would hide a prepared pattern.
        tags = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)
        _library.define(name + _schema(arguments_type, result_type), tags=tags)
        _library.impl(name, self._by_position(run), "CompositeExplicitAutograd")
        self.op = getattr(torch.ops.meshgraph, name).default
        torch.library.register_fake(self.op, self._by_position(fake), lib=_library)

        self._apply = None
        if setup and backward:
            self._register_gradient(setup, backward)
            self._apply = self._eager_function(name, setup, backward).apply

    def __call__(self, arguments: Arguments) -> Result:
        if not is_eager() or type(arguments[0]) not in PLAIN_TENSOR_TYPES:
            return self._named(self.op(*arguments))
        if self._apply:
            values = _spell_out_list(arguments) if self._ends_in_list else arguments
            if needs_grad(values):
                return self._named(self._apply(*values))
        return self._run(arguments)

    def _named(self, result: Any) -> Any:
        """A result from PyTorch, as ``run`` returns it."""
        return result if self._result_record is None else self._result_record(*result)

    def _unnamed(self, result: Any) -> Any:
        """A result from ``run``, as PyTorch wants it."""
        return result if self._result_record is None else tuple(result)

    def _by_position(self, function: Callable[[Arguments], Result]) -> Callable[..., Any]:
        def call(*values: Any) -> Any:
            return self._unnamed(function(self._arguments_record(*values)))

        return call

    def _gradient_row(
        self, backward: Callable[..., Any], ctx: Any, grads: Sequence[Any]
    ) -> tuple[Any, ...]:
        """A gradient or ``None`` for each argument, and a list of those for a list."""
        grad = grads[0] if self._result_record is None else self._result_record(*grads)
        by_name = backward(ctx, grad)._asdict()
        row = list(map(by_name.get, self._arguments_record._fields))
        if self._ends_in_list:
            row[-1] = list(row[-1] or [None] * ctx.list_length)
        return tuple(row)

    def _register_gradient(self, setup: Callable[..., None], backward: Callable[..., Any]) -> None:
        """Gives the op its gradient for calls that go through the dispatcher."""

        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            if self._ends_in_list:
                ctx.list_length = len(inputs[-1])
            setup(ctx, self._arguments_record(*inputs), self._named(output))

        def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            return self._gradient_row(backward, ctx, grads)

        torch.library.register_autograd(
            self.op, differentiate, setup_context=setup_context, lib=_library
        )

    def _eager_function(
        self, name: str, setup: Callable[..., None], backward: Callable[..., Any]
    ) -> Any:
        """The op as an ``autograd.Function``, which needs a final list of tensors spelled out."""
        last = len(self._arguments_record._fields) - 1

        def forward(ctx: Any, *values: Any) -> Any:
            if self._ends_in_list:
                ctx.list_length = len(values) - last
                values = (*values[:last], list(values[last:]))
            arguments = self._arguments_record(*values)
            result = self._run(arguments)
            setup(ctx, arguments, result)
            return self._unnamed(result)

        def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            row = self._gradient_row(backward, ctx, grads)
            return _spell_out_list(row) if self._ends_in_list else row

        methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
        return type(name, (torch.autograd.Function,), methods)
