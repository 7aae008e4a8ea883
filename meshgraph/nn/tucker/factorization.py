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
_COLOURS = 4  # so few input channels are a picture's, and none of them can be spared


def can_factorize(module: Any) -> bool:
    """Whether ``module`` is a plain, ungrouped ``Conv2d``. A subclass may do anything."""
    return may_bypass(module, nn.Conv2d) and module.groups == 1


def _is_cheaper(conv: nn.Conv2d, ranks: tuple[int, int]) -> bool:
    """In products for each output pixel. The first factor runs before the stride."""
    taps, inputs, outputs = math.prod(conv.kernel_size), conv.in_channels, conv.out_channels
    first = inputs * ranks[0] * math.prod(conv.stride)
    return first + (taps * ranks[0] + outputs) * ranks[1] < taps * inputs * outputs


def _ranks(conv: nn.Conv2d, rank: Any) -> tuple[int, int] | None:
    inputs, outputs = conv.in_channels, conv.out_channels
    if isinstance(rank, tuple | list):
        return rank[0], rank[1]
    if rank == "vbmf":
        narrow, wide = (vbmf_rank(conv.weight.movedim(mode, 0).flatten(1)) for mode in (1, 0))
    else:
        narrow, wide = (max(round(rank * channels), 1) for channels in (inputs, outputs))
    ranks = (inputs if inputs <= _COLOURS else narrow, wide)
    return ranks if rank != "vbmf" or _is_cheaper(conv, ranks) else None


def _check(rank: Any, pairs: bool) -> None:
    is_pair = pairs and isinstance(rank, tuple | list) and len(rank) == 2
    if not (rank == "vbmf" or is_pair or (isinstance(rank, int | float) and 0 < rank <= 1)):
        raise ValueError(
            "rank must be 'vbmf', a fraction above 0 and up to 1, or a dictionary that gives "
            f"layers one of those or a pair of ranks; got {rank!r}"
        )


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
    modules: dict[str, Any] = dict(model.named_modules(remove_duplicate=False))
    factors = {id(x) for m in modules.values() if isinstance(m, TuckerConv2d) for x in m.children()}
    fit = [name for name, m in modules.items() if can_factorize(m) and id(m) not in factors]
    for each in rank.values() if isinstance(rank, Mapping) else [rank]:
        _check(each, isinstance(rank, Mapping))
    swaps: dict[int, Any] = {}
    for name, each in (rank if isinstance(rank, Mapping) else dict.fromkeys(fit, rank)).items():
        if name not in fit:
            raise ValueError(
                f"{name!r} is not a plain, ungrouped Conv2d; those are {', '.join(fit)}"
            )
        conv = modules[name]
        try:
            if decompose and not conv.weight.isfinite().all():
                raise ValueError("its weights hold NaN or infinity")
            if id(conv) not in swaps and (ranks := _ranks(conv, each)):
                swaps[id(conv)] = TuckerConv2d.from_conv(conv, ranks, decompose)
        except ValueError as error:
            raise ValueError(f"cannot factorize {name!r}: {error}") from error
    return copy.deepcopy(model, swaps)  # which takes the swaps for copies that it has made
