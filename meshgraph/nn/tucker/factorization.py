"""Tucker factorization of a whole network."""

import copy
import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.nn.tucker.tucker_conv import TuckerConv2d
from meshgraph.nn.tucker.vbmf import vbmf_rank

type Rank = str | float | tuple[int, int]

_MAX_IMAGE_CHANNELS = 4  # a layer with so few inputs reads an image, so it keeps them all


def factorize[Model: nn.Module](
    model: Model, rank: Rank | Mapping[str, Rank] = "vbmf", decompose: bool = True
) -> Model:
    """A copy of ``model`` with :class:`TuckerConv2d` layers in place of its convolutions.

    Grouped convolutions, subclasses of ``Conv2d`` and layers with hooks stay as they are. The copy
    is an approximation: fine-tune it. :func:`factorization_report` measures what was gained.

    Args:
        rank: ``"vbmf"`` estimates each layer's ranks from its weights, and leaves alone a layer
            that would not get cheaper. A fraction keeps that share of each layer's channels. Both
            keep all of four or fewer input channels. A dictionary names the layers to factorize,
            each with one of those or its ``(input, output)`` ranks.
        decompose: If false the factors are zero. With ``rank=tucker_ranks(state_dict)``, that
            gives a model into which the state dict of a factorized one loads.

    Example:
        >>> factorize(nn.Sequential(nn.Conv2d(64, 128, 3)), 0.25)[0].ranks
        (16, 32)
    """
    convs = _factorizable_convs(model)
    if isinstance(rank, Mapping):
        rank_by_name = rank
        for layer_rank in rank.values():
            _check_rank(layer_rank, allow_pair=True)
    else:
        rank_by_name = dict.fromkeys(convs, rank)
        _check_rank(rank, allow_pair=False)

    replacements: dict[int, TuckerConv2d] = {}
    for name, layer_rank in rank_by_name.items():
        if name not in convs:
            raise ValueError(
                f"{name!r} is not a plain, ungrouped Conv2d; those are {', '.join(convs)}"
            )
        conv = convs[name]
        if id(conv) in replacements:  # one layer under two names
            continue
        try:
            replacement = _factorize_conv(conv, layer_rank, decompose)
        except ValueError as error:
            raise ValueError(f"cannot factorize {name!r}: {error}") from error
        if replacement is not None:
            replacements[id(conv)] = replacement

    # deepcopy treats the entries of its memo as finished copies, which swaps the replacements in.
    return copy.deepcopy(model, memo=replacements)


def _factorizable_convs(model: nn.Module) -> dict[str, nn.Conv2d]:
    """The plain, ungrouped ``Conv2d`` layers that are not factors already, by every name."""
    factors: set[nn.Module] = set()
    for module in model.modules():
        if isinstance(module, TuckerConv2d):
            factors.update(module.factors)

    modules: dict[str, Any] = dict(model.named_modules(remove_duplicate=False))
    return {
        name: module
        for name, module in modules.items()
        if may_bypass(module, nn.Conv2d) and module.groups == 1 and module not in factors
    }


def _check_rank(rank: Any, allow_pair: bool) -> None:
    is_fraction = isinstance(rank, int | float) and 0 < rank <= 1
    is_pair = isinstance(rank, tuple | list) and len(rank) == 2
    if not (rank == "vbmf" or is_fraction or (is_pair and allow_pair)):
        raise ValueError(
            "rank must be 'vbmf', a fraction above 0 and up to 1, or a dictionary that gives "
            f"layers one of those or a pair of ranks; got {rank!r}"
        )


def _factorize_conv(conv: nn.Conv2d, rank: Rank, decompose: bool) -> TuckerConv2d | None:
    """``None`` if the layer is better left as it is."""
    if decompose and not conv.weight.isfinite().all():
        raise ValueError("its weights hold NaN or infinity")
    ranks = _choose_ranks(conv, rank)
    if rank == "vbmf" and not _is_cheaper(conv, ranks):
        return None
    return TuckerConv2d.from_conv(conv, ranks, decompose)


def _choose_ranks(conv: nn.Conv2d, rank: Any) -> tuple[int, int]:
    if isinstance(rank, tuple | list):
        return rank[0], rank[1]
    if rank == "vbmf":
        in_rank = vbmf_rank(conv.weight.transpose(0, 1).flatten(1))
        out_rank = vbmf_rank(conv.weight.flatten(1))
    else:
        in_rank = max(round(rank * conv.in_channels), 1)
        out_rank = max(round(rank * conv.out_channels), 1)
    if conv.in_channels <= _MAX_IMAGE_CHANNELS:
        in_rank = conv.in_channels
    return in_rank, out_rank


def _is_cheaper(conv: nn.Conv2d, ranks: tuple[int, int]) -> bool:
    """Whether the three factors take fewer multiplications per output pixel than ``conv``."""
    in_rank, out_rank = ranks
    kernel_area = math.prod(conv.kernel_size)
    reduce_cost = conv.in_channels * in_rank * math.prod(conv.stride)  # runs before the stride
    core_cost = kernel_area * in_rank * out_rank
    restore_cost = out_rank * conv.out_channels
    original_cost = kernel_area * conv.in_channels * conv.out_channels
    return reduce_cost + core_cost + restore_cost < original_cost
