"""Checks the arguments of sparse attention, since the kernels check nothing.

Messages say ``q``, ``k`` and ``v``, as the signature of ``sparse_attention`` does.
"""

import torch
from torch import Tensor

from meshgraph.ops.pattern import AttentionPattern, check_edge_index, find_pattern, own_edges
from meshgraph.ops.runtime.backends import FLOAT_DTYPES
from meshgraph.ops.runtime.modes import is_untraced


def checked_features(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The three tensors ``[..., nodes, H, C]``, with their batch dimensions broadcast."""
    if query.dtype not in FLOAT_DTYPES or not query.dtype == key.dtype == value.dtype:
        raise TypeError(
            "q, k and v must share one floating-point dtype, "
            f"got {query.dtype}, {key.dtype} and {value.dtype}"
        )
    if not query.device == key.device == value.device:
        raise ValueError(
            f"q, k and v must be on one device, got {query.device}, {key.device} and {value.device}"
        )

    shape = query.shape
    if shape == key.shape == value.shape and len(shape) >= 3 and 0 not in shape:
        return query, key, value  # a fast path for the usual call

    _check_shapes(shape, key.shape, value.shape)
    if key.shape == value.shape and key.shape[:-3] == shape[:-3]:
        return query, key, value
    broadcast_shape = (*_common_batch(query, key, value), -1, -1, -1)
    return query.expand(broadcast_shape), key.expand(broadcast_shape), value.expand(broadcast_shape)


def _check_shapes(query: torch.Size, key: torch.Size, value: torch.Size) -> None:
    heads_and_channels = query[-2:]
    if len(query) < 3 or len(key) < 3 or key[-2:] != heads_and_channels or key[-3:] != value[-3:]:
        raise ValueError(
            "q must have shape [..., targets, H, C], and k and v [..., sources, H, C]; "
            f"got {list(query)}, {list(key)} and {list(value)}"
        )
    if 0 in heads_and_channels:
        raise ValueError(f"q needs at least one head and one channel, got shape {list(query)}")


def _common_batch(*tensors: Tensor) -> torch.Size:
    shapes = [tensor.shape[:-3] for tensor in tensors]
    try:
        return torch.broadcast_shapes(*shapes)
    except RuntimeError:
        found = ", ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"the batch dimensions of q, k and v do not broadcast: {found}") from None


def checked_edges(pattern: AttentionPattern | Tensor, query: Tensor, key: Tensor) -> Tensor:
    """The ``edge_index`` that stands for ``pattern`` inside the ops, which take tensors only."""
    num_sources = key.shape[-3]
    num_targets = query.shape[-3]
    if isinstance(pattern, AttentionPattern):
        if pattern.num_sources != num_sources or pattern.num_targets != num_targets:
            raise ValueError(
                f"the pattern has {pattern.num_sources} sources and {pattern.num_targets} targets, "
                f"but k has {num_sources} nodes and q has {num_targets}"
            )
        return own_edges(pattern if pattern.device == query.device else pattern.to(query.device))

    check_edge_index(pattern)
    if pattern.device != query.device:
        raise ValueError(f"edge_index is on {pattern.device}, but q is on {query.device}")
    # Unwraps PyG's EdgeIndex.
    edge_index = pattern.as_tensor() if hasattr(pattern, "as_tensor") else pattern
    if is_untraced():  # a trace cannot read the indices, so there the op itself checks them
        return own_edges(find_pattern(edge_index, num_sources, num_targets))
    return edge_index


def checked_term(
    name: str, term: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """A tensor that enters the scores, converted to ``dtype`` and broadcast to ``shape``."""
    if not term.is_floating_point():
        raise TypeError(
            f"{name} is added to the scores and must be floating-point, got {term.dtype}"
        )
    if term.device != device:
        raise ValueError(f"{name} is on {term.device}, but q is on {device}")
    if term.dtype != dtype:
        term = term.to(dtype)
    if term.shape == shape:
        return term

    sizes = zip(reversed(term.shape), reversed(shape), strict=False)
    mismatched = any(found != 1 and found != wanted for found, wanted in sizes)
    if mismatched or not 2 <= term.dim() <= len(shape):
        axes = "[..., E, H] = " if name == "bias" else ""
        raise ValueError(
            f"{name} must broadcast to {axes}{list(shape)}, got shape {list(term.shape)}"
        )
    return term.expand(shape)
