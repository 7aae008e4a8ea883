"""Tells when a fused op may stand in for modules or for ``propagate`` without anyone noticing."""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as global_hooks
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.aggr import SumAggregation

from meshgraph.ops.linear import linear


def hook_tables(module: nn.Module) -> tuple[dict[int, Any], ...]:
    """The dictionaries of hooks that see calls to ``module``."""
    return (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
        global_hooks._global_forward_hooks,
        global_hooks._global_forward_pre_hooks,
    )


def message_hook_tables(layer: MessagePassing) -> tuple[dict[int, Any], ...]:
    """The dictionaries of hooks that see inside ``layer.propagate``."""
    return (
        layer._propagate_forward_pre_hooks,
        layer._propagate_forward_hooks,
        layer._message_forward_pre_hooks,
        layer._message_forward_hooks,
        layer._aggregate_forward_pre_hooks,
        layer._aggregate_forward_hooks,
    )


def is_stock(module: nn.Module, kind: type) -> bool:
    """Whether ``module`` is exactly a ``kind``, with no hooks. Lazy modules have one."""
    return type(module) is kind and not any(hook_tables(module))


def needs_messages(layer: MessagePassing) -> bool:
    """Whether an explainer, a hook or another aggregation has to see each edge's message."""
    return (
        bool(layer._explain)
        or any(message_hook_tables(layer))
        or type(layer._modules.get("aggr_module")) is not SumAggregation
    )


def has_edge_hooks(layer: MessagePassing) -> bool:
    """Whether a hook sees ``layer.edge_update``, where PyG's GAT layers score their edges."""
    return bool(layer._edge_update_forward_pre_hooks or layer._edge_update_forward_hooks)


def project(module: Any, x: Tensor) -> Tensor:
    """``module(x)``, through the faster product unless the module is lazy, hooked or replaced."""
    if is_stock(module, Linear):
        return linear(x, module.weight, module.bias)
    return module(x)
