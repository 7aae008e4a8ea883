"""The entry point of deformable attention: checks and dispatch."""

from collections.abc import Sequence

from torch import Tensor

from meshgraph.ops.deformable import plain
from meshgraph.ops.deformable.gradient import DeformableInputs, fused_deformable_attention
from meshgraph.ops.runtime.backends import FLOAT_DTYPES, choose_backend
from meshgraph.ops.runtime.memory import accumulator_dtype
from meshgraph.ops.runtime.modes import autocast_dtype

_BACKENDS = ("torch", "cpu", "triton")


def _check_maps(maps: list[Tensor], samples: int, heads: int) -> None:
    for level, image in enumerate(maps):
        shape = image.shape
        if (
            len(shape) != 5
            or shape[0] != samples
            or shape[3:] != (heads, maps[0].shape[-1])
            or 0 in shape[1:]
        ):
            raise ValueError(
                f"map {level} must have shape [{samples}, height, width, {heads}, C], "
                f"not empty and with the same C as the others, got {list(shape)}"
            )
        if image.dtype != maps[0].dtype:
            raise TypeError(f"the maps must share one dtype, got {maps[0].dtype} and {image.dtype}")


def _check(maps: list[Tensor], locations: Tensor, weights: Tensor) -> None:
    if weights.dim() != 5 or locations.shape != (*weights.shape, 2):
        raise ValueError(
            "locations must have shape [B, Q, H, L, K, 2] and weights [B, Q, H, L, K], "
            f"got {list(locations.shape)} and {list(weights.shape)}"
        )

    samples, _, heads, levels, _ = weights.shape
    if len(maps) != levels or not levels:
        raise ValueError(
            f"locations have {levels} levels and there are {len(maps)} maps; both must be L > 0"
        )
    _check_maps(maps, samples, heads)

    for tensor in (locations, weights, *maps):
        if tensor.dtype not in FLOAT_DTYPES:
            raise TypeError(
                f"maps, locations and weights must be floating-point, got {tensor.dtype}"
            )
        if tensor.device != locations.device:
            raise ValueError(
                f"all tensors must be on one device, got {locations.device} and {tensor.device}"
            )


def deformable_attention(
    maps: Sequence[Tensor], locations: Tensor, weights: Tensor, backend: str = "auto"
) -> Tensor:
    r"""A weighted sum of bilinear samples from maps: the inner sums of DeFormer's equation 2.

    .. math::
        \mathrm{out}_{qh} = \sum_{l=1}^{L} \sum_{k=1}^{K} w_{qhlk} \, x^l_h(p_{qhlk})

    Sampling is that of ``grid_sample`` with ``align_corners=False`` and zero padding. A location
    that is far outside, infinite or NaN adds nothing and has no gradient. Half-precision maps are
    sampled and summed in float32; keep their locations in float32.

    Args:
        maps: ``L`` tensors ``[B, height, width, H, C]``.
        locations: ``[B, Q, H, L, K, 2]``, as ``(x, y)`` from 0 at a map's top left corner to 1 at
            its bottom right corner.
        weights: ``[B, Q, H, L, K]``, used as they are.
        backend: ``"auto"``, ``"torch"``, ``"cpu"`` or ``"triton"``.

    Returns:
        ``[B, Q, H, C]``, in the maps' dtype.

    Example:
        >>> import torch
        >>> image = torch.tensor([2.0, 4.0]).view(1, 1, 2, 1, 1)
        >>> middle = torch.full((1, 1, 1, 1, 1, 2), 0.5)
        >>> deformable_attention([image], middle, torch.ones(1, 1, 1, 1, 1)).item()
        3.0
    """
    if isinstance(maps, Tensor):
        raise TypeError("maps must be a list with one tensor for each level, got a single tensor")
    maps = list(maps)
    low_precision = autocast_dtype(maps[0]) if maps else None
    if low_precision:
        maps = [image.to(low_precision) if image.is_floating_point() else image for image in maps]
    _check(maps, locations, weights)

    backend = choose_backend(backend, _BACKENDS, maps[0], channels=maps[0].shape[-1])
    sum_dtype = accumulator_dtype(maps[0].dtype)
    locations = locations.to(sum_dtype)
    weights = weights.to(sum_dtype)
    if backend == "torch":
        return plain.deformable_attention(maps, locations, weights)
    return fused_deformable_attention(DeformableInputs(locations, weights, backend, maps))
