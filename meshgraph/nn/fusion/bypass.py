"""Decides whether a fused op may stand in for a module without anyone noticing."""

from torch import nn
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import SumAggregation

from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.custom_op import PLAIN_TENSOR_TYPES
from meshgraph.ops.runtime.modes import needs_plain_ops


def may_bypass(module: nn.Module, kind: type) -> bool:
    """Whether calling ``module`` would do what ``kind.forward`` does, and nothing else.

    A parametrization changes a module's class, so it counts as another kind. Children are not
    looked at: ask about each one that is to be bypassed too.
    """
    if type(module) is not kind or "forward" in module.__dict__:
        return False
    if probes.has_hooks(module) or needs_plain_ops():
        return False
    for tensors in (probes.own_parameters(module), probes.own_buffers(module)):
        for tensor in tensors.values():
            if tensor is not None and type(tensor) not in PLAIN_TENSOR_TYPES:
                return False
    if isinstance(module, MessagePassing) and module.aggr_module is not None:
        return not needs_messages(module)
    return True


def needs_messages(layer: MessagePassing) -> bool:
    """Whether an explainer, a hook or another aggregation has to see each edge's message.

    This is the part of :func:`may_bypass` that a layer asks about its own ``propagate``.
    """
    return (
        bool(layer.explain)
        or probes.has_message_hooks(layer)
        or type(probes.own_children(layer).get("aggr_module")) is not SumAggregation
    )
