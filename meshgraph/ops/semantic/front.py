"""The front of the semantic graph convolution: checks and dispatch."""

from torch import Tensor

from meshgraph.ops.runtime.backends import choose_backend
from meshgraph.ops.runtime.memory import accumulator_dtype
from meshgraph.ops.runtime.modes import autocast_dtype
from meshgraph.ops.semantic import plain
from meshgraph.ops.semantic.gradient import SemanticInputs, fused_semantic_conv

_BACKENDS = ("torch", "cpu")


def _check(x: Tensor, weight: Tensor, logits: Tensor, bias: Tensor | None, num_edges: int) -> None:
    if x.dtype != weight.dtype:
        raise TypeError(f"the features are {x.dtype}, but the layer's weights are {weight.dtype}")

    in_channels, num_matrices, channels = weight.shape
    weight_fits = in_channels == x.shape[2] and num_matrices == 2
    logits_fit = logits.shape in ((num_edges, channels), (num_edges, 1))
    if not (weight_fits and logits_fit):
        raise ValueError(
            f"expected weight [{x.shape[2]}, 2, C] and logits [{num_edges}, C or 1], "
            f"got {list(weight.shape)} and {list(logits.shape)}"
        )
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"expected a bias of shape [{channels}], got {list(bias.shape)}")


def semantic_conv(
    x: Tensor, weight: Tensor, logits: Tensor, bias: Tensor | None, edge_index: Tensor
) -> Tensor:
    r"""Sums each node's projected neighbours with weights that are a softmax of learned logits.

    .. math::
        \mathrm{out}_i = \mathrm{bias} + \sum_{j \to i} \operatorname{softmax}_{j \to i}
        (\mathrm{logits}) \odot x_j W_{[j \ne i]}

    Args:
        x: ``[B, N, F]``.
        weight: ``[F, 2, C]``: the matrix for a node itself, and that for its neighbours.
        logits: ``[E, C]``, or ``[E, 1]`` for weights that the channels share.
        bias: ``[C]``.
        edge_index: ``[2, E]``, self-loops included.

    Returns:
        ``[B, N, C]``.
    """
    if low_precision := autocast_dtype(x):
        x = x.to(low_precision)
        weight = weight.to(low_precision)
    _check(x, weight, logits, bias, edge_index.shape[1])

    # On a small graph even a `.to()` that changes nothing takes measurable time.
    sum_dtype = accumulator_dtype(x.dtype)
    if logits.dtype != sum_dtype:
        logits = logits.to(sum_dtype)
    tensors = [x, weight, logits, edge_index]
    if bias is not None:
        if bias.dtype != sum_dtype:
            bias = bias.to(sum_dtype)
        tensors.append(bias)

    if choose_backend("auto", _BACKENDS, *tensors) == "torch":
        return plain.semantic_conv(x, weight, logits, bias, edge_index)
    return fused_semantic_conv(SemanticInputs(x, weight, logits, bias, edge_index)).out
