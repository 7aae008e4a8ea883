"""Cases for ``deformable_attention``, against ``grid_sample``."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from benchmarks.harness import Case, compiled
from meshgraph.ops import deformable_attention

_MAP_SIDES = (56, 28, 14, 7)
_HEADS = 8
_CHANNELS = 32
_POINTS = 4


def grid_sample_attention(
    maps: list[Tensor], locations: Tensor, weights: Tensor, stacked: bool = False
) -> Tensor:
    """Deformable attention by ``grid_sample``.

    Each level is weighted and summed as soon as it is sampled. With ``stacked``, all levels are
    stacked first, as in Deformable DETR.
    """
    # Heads join the batch.
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
    head_weights = weights.transpose(1, 2).flatten(0, 1)
    # Locations need float32, and grid_sample takes one dtype; autocast does the same.
    planes = (image.permute(0, 3, 4, 1, 2).flatten(0, 1).float() for image in maps)
    samples = (
        grid_sample(image, grids[:, :, level], align_corners=False)
        for level, image in enumerate(planes)
    )
    if stacked:
        total = (torch.stack(list(samples), -2) * head_weights.unsqueeze(1)).sum((-2, -1))
    else:
        total = sum(
            (x * head_weights[:, None, :, level]).sum(-1) for level, x in enumerate(samples)
        )
    return total.unflatten(0, (len(weights), -1)).permute(0, 3, 1, 2).to(maps[0].dtype)


def _case(num_queries: int, batch: int, device: torch.device) -> Case:
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    shape = (batch, num_queries, _HEADS, len(_MAP_SIDES), _POINTS)
    maps = [
        torch.randn(batch, side, side, _HEADS, _CHANNELS, device=device, dtype=dtype)
        for side in _MAP_SIDES
    ]
    # Spread over the whole image, but off the interpolation cells' edges, where the gradient jumps.
    grid_steps = 896  # a multiple of twice each map's side
    locations = (torch.randint(grid_steps, (*shape, 2), device=device) + 0.5) / grid_steps
    weights = torch.rand(shape, device=device) / 8
    leaves = [x.requires_grad_() for x in (locations, weights, *maps)]
    args = (maps, locations, weights)
    contenders = {
        "meshgraph": lambda: functools.partial(deformable_attention, *args),
        "grid_sample": lambda: functools.partial(grid_sample_attention, *args, stacked=True),
        "by level": lambda: functools.partial(grid_sample_attention, *args),
        "by level compiled": lambda: functools.partial(compiled(grid_sample_attention), *args),
    }
    return Case(
        {"queries": num_queries, "batch": batch},
        contenders,
        leaves=leaves,
        tolerance=1e-4 if dtype == torch.float32 else 2e-2,
        replay=True,
    )


def op_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    sizes = [(445, 1), (445, 2), (6904, 2)] if device.type == "cpu" else [(445, 16), (6904, 16)]
    for num_queries, batch in sizes[:1] if quick else sizes:
        yield _case(num_queries, batch, device)
