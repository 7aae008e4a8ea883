"""Makes a faster copy of a model, with fused attention layers and fused inference."""

import copy
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import torch
from torch import nn
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv

from meshgraph.nn.conv.sparse_gat_conv import SparseGATConv
from meshgraph.nn.conv.sparse_gatv2_conv import SparseGATv2Conv
from meshgraph.nn.conv.sparse_transformer_conv import SparseTransformerConv
from meshgraph.nn.fusion.bypass import needs_messages
from meshgraph.ops.runtime import probes

_FUSED_CLASSES = {
    TransformerConv: SparseTransformerConv,
    GATConv: SparseGATConv,
    GATv2Conv: SparseGATv2Conv,
}


@runtime_checkable
class FusesInference(Protocol):
    """A network that has kernels for its inference as a whole, and uses them only on request."""

    def fuse_inference(self) -> bool:
        """Switches to those kernels, in place. Says whether this network has any.

        Calling it again must be harmless.
        """


@dataclass
class _Report:
    """The labels of the modules that ``accelerate`` has dealt with, by what became of them."""

    fused_layers: list[str] = field(default_factory=list)
    fused_networks: list[str] = field(default_factory=list)
    needing_messages: list[str] = field(default_factory=list)
    with_own_code: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        count = len(self.fused_layers)
        noun = "layer" if count == 1 else "layers"
        message_reasons = "an aggregation other than a sum, a hook or an explainer"
        sections = {
            f"Fused {count} {noun}": self.fused_layers,
            "Fused the CPU inference of": self.fused_networks,
            f"Not fused, since {message_reasons} needs their messages": self.needing_messages,
            "Left as they are, since they have code of their own": self.with_own_code,
        }

        lines = [f"{title}: {', '.join(labels)}" for title, labels in sections.items() if labels]
        if not self.fused_layers and not self.fused_networks:
            lines.insert(0, "Found no attention layer to fuse")
        return "\n".join(lines)


def _fuse_layer(layer: Any) -> None:
    """Changes the class alone, so that parameters, hooks and options stay what they are."""
    # While `explain` is on, PyG keeps methods of the old class on the layer.
    explain = layer.explain
    layer.explain = None

    fused_class = _FUSED_CLASSES[type(layer)]
    prototype = fused_class(in_channels=1, out_channels=1)
    layer.__class__ = fused_class
    probes.copy_message_signatures(prototype, layer)
    vars(layer).pop("propagate", None)

    layer.explain = explain


def _fuse(module: nn.Module, label: str, report: _Report) -> None:
    """Fuses one module in place if it can be, and notes the outcome."""
    if type(module) in _FUSED_CLASSES.values():
        return  # it has been fused before

    if type(module) in _FUSED_CLASSES and "forward" not in vars(module):
        _fuse_layer(module)
        if needs_messages(module):
            report.needing_messages.append(label)
        else:
            report.fused_layers.append(label)
    elif isinstance(module, tuple(_FUSED_CLASSES)):
        report.with_own_code.append(label)
    elif isinstance(module, FusesInference) and module.fuse_inference():
        report.fused_networks.append(label)


def accelerate[Model: nn.Module](model: Model, verbose: bool = True) -> Model:
    """A faster copy of ``model``. Two things in it are fused, however deep they lie:

    - Every ``TransformerConv``, ``GATConv`` and ``GATv2Conv``, in training and in inference.
    - The inference of every :class:`~meshgraph.models.SGATNet`, MobileNet
      :class:`~meshgraph.models.Backbone` and factorized stage of a
      :class:`~meshgraph.models.PoseMachine`: in float32 on the CPU, where no gradient is needed
      and norms are in evaluation mode. At other times, and whenever a hook or an edit would be
      missed, their layers run.

    Results are the same up to rounding, and state dicts load both ways. Attention dropout draws
    other random numbers. The copy has parameters of its own, so build the optimiser afterwards. A
    subclass may compute anything, and is left alone. Accelerating twice does no harm.

    Args:
        verbose: Whether to print what was fused, which layers were not, and why.

    Example:
        >>> from torch_geometric.nn import GAT
        >>> model = accelerate(GAT(8, 16, num_layers=2, heads=4))
        Fused 2 layers: convs.0 (GATConv), convs.1 (GATConv)
        >>> from meshgraph.models import Lifter
        >>> lifter = accelerate(Lifter("sgat"))
        Fused the CPU inference of: net (SGATNet)
    """
    report = _Report()
    with torch.random.fork_rng(devices=[]):  # building and copying PyG's layers draws numbers
        result = copy.deepcopy(model)
        for name, module in result.named_modules():
            label = f"{name or 'the model'} ({type(module).__name__})"
            _fuse(module, label, report)
    if verbose:
        print(report)
    return result


def fuse_inference_in_place[Model: nn.Module](model: Model) -> Model:
    """Switches each part of ``model`` that has inference kernels to them, and returns ``model``.

    For meshgraph's own networks this gives what :func:`accelerate` gives, and never
    holds a large trunk in memory twice. It is for a model that nobody else holds yet.
    """
    for module in model.modules():
        if isinstance(module, FusesInference):
            module.fuse_inference()
    return model
