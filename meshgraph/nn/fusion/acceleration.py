"""Swaps PyG's attention layers for their fused namesakes."""

import copy
from typing import Any, Protocol, runtime_checkable

import torch
from torch import nn
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv

from meshgraph.nn.conv.sparse_gat_conv import SparseGATConv
from meshgraph.nn.conv.sparse_gatv2_conv import SparseGATv2Conv
from meshgraph.nn.conv.sparse_transformer_conv import SparseTransformerConv
from meshgraph.nn.fusion.bypass import needs_messages
from meshgraph.ops.runtime import probes

_FUSED = {
    TransformerConv: SparseTransformerConv,
    GATConv: SparseGATConv,
    GATv2Conv: SparseGATv2Conv,
}


@runtime_checkable
class FusesInference(Protocol):
    """A network that has kernels for its inference as a whole, and uses them only on request."""

    def fuse_inference(self) -> bool:
        """Switches to those kernels, in place. Says whether this network has any."""


def _fuse(layer: Any) -> None:
    """Changes the class alone, so that parameters, hooks and options stay what they are."""
    explain, layer.explain = layer.explain, None
    fresh = _FUSED[type(layer)](1, 1)
    layer.__class__ = type(fresh)
    probes.copy_message_signatures(fresh, layer)
    vars(layer).pop("propagate", None)
    layer.explain = explain


def _report(fused: list[str], unfused: list[str], left: list[str]) -> None:
    if fused:
        print(f"Fused {len(fused)} layer{'s' * (len(fused) != 1)}: {', '.join(fused)}")
    else:
        print("Found no attention layer to fuse")
    if unfused:
        print(
            "Not fused, since an aggregation other than a sum, a hook or an explainer needs "
            f"their messages: {', '.join(unfused)}"
        )
    if left:
        print(f"Left as they are, since they have code of their own: {', '.join(left)}")


def accelerate[Model: nn.Module](model: Model, verbose: bool = True) -> Model:
    """A copy of ``model`` with every ``TransformerConv``, ``GATConv`` and ``GATv2Conv`` fused.

    Results are the same up to rounding, and state dicts load both ways. Dropout draws other random
    numbers. The copy has parameters of its own, so build the optimiser afterwards. A subclass of
    those layers may compute anything, and is left alone.

    Args:
        verbose: Whether to print which layers were fused, which were not, and why.

    Example:
        >>> from torch_geometric.nn import GAT
        >>> model = accelerate(GAT(8, 16, num_layers=2, heads=4))
        Fused 2 layers: convs.0 (GATConv), convs.1 (GATConv)
    """
    fused, unfused, left = [], [], []
    with torch.random.fork_rng(devices=[]):  # building and copying PyG's layers draws numbers
        result = copy.deepcopy(model)
        for name, layer in result.named_modules():
            label = f"{name or 'the model'} ({type(layer).__name__})"
            if type(layer) in _FUSED and "forward" not in vars(layer):
                _fuse(layer)
                (unfused if needs_messages(layer) else fused).append(label)
            elif isinstance(layer, tuple(_FUSED)) and type(layer) not in _FUSED.values():
                left.append(label)
            elif isinstance(layer, FusesInference) and layer.fuse_inference():
                fused.append(label)
    if verbose:
        _report(fused, unfused, left)
    return result
