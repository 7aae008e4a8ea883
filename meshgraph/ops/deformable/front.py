"""The front of deformable attention: checks, dispatch and the gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.deformable import plain
from meshgraph.ops.runtime.backends import FLOAT_DTYPES, choose_backend, load_kernels
from meshgraph.ops.runtime.gradients import differentiable_gradients
from meshgraph.ops.runtime.memory import accumulator_dtype, all_dense, allocate
from meshgraph.ops.runtime.modes import autocast_dtype
from meshgraph.ops.runtime.positional_op import CustomOp

_BACKENDS = ("torch", "cpu", "triton")


def _result(locations: Tensor, weights: Tensor, backend: str, maps: list[Tensor]) -> Tensor:
    return allocate(maps[0], (*weights.shape[:3], maps[0].shape[-1]))


def _forward(locations: Tensor, weights: Tensor, backend: str, maps: list[Tensor]) -> Tensor:
    out = _result(locations, weights, backend, maps)
    load_kernels(backend, "deformable").forward(
        all_dense(*maps), *all_dense(locations, weights), out
    )
    return out


def _gradients(
    locations: Tensor, weights: Tensor, grad_out: Tensor, backend: str, maps: list[Tensor]
) -> list[Tensor]:
    return [allocate(x, x.shape) for x in (locations, weights, *maps)]


def _run_backward(
    locations: Tensor, weights: Tensor, grad_out: Tensor, backend: str, maps: list[Tensor]
) -> list[Tensor]:
    grads = _gradients(locations, weights, grad_out, backend, maps)
    load_kernels(backend, "deformable").backward(
        all_dense(*maps), *all_dense(locations, weights, grad_out), grads
    )
    return grads


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    locations, weights, ctx.backend, maps = inputs
    ctx.save_for_backward(locations, weights, *maps)


def _twin(locations: Tensor, weights: Tensor, *maps: Tensor) -> list[Tensor]:
    return [plain.deformable_attention(maps, locations, weights)]


def _backward(ctx: Any, grad_out: Tensor) -> tuple[Any, ...]:
    locations, weights, *maps = saved = ctx.saved_tensors
    if torch.is_grad_enabled():
        grads = differentiable_gradients(_twin, saved, [grad_out])
    else:
        grads = _deformable_backward(locations, weights, grad_out, ctx.backend, maps)
    return grads[0], grads[1], None, list(grads[2:])


_deformable = CustomOp("deformable_attention", _forward, _result, _setup, _backward)
_deformable_backward = CustomOp("deformable_attention_backward", _run_backward, _gradients)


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
    for level, image in enumerate(maps):
        shape = image.shape
        if (
            len(shape) != 5
            or (shape[0], *shape[3:]) != (samples, heads, maps[0].shape[-1])
            or 0 in shape[1:]
        ):
            raise ValueError(
                f"map {level} must have shape [{samples}, height, width, {heads}, C], "
                "not empty and "
                f"with the same C as the others, got {list(shape)}"
            )
        if image.dtype != maps[0].dtype:
            raise TypeError(f"the maps must share one dtype, got {maps[0].dtype} and {image.dtype}")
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
        >>> image = torch.tensor([2.0, 4.0]).view(1, 1, 2, 1, 1)
        >>> middle = torch.full((1, 1, 1, 1, 1, 2), 0.5)
        >>> deformable_attention([image], middle, torch.ones(1, 1, 1, 1, 1)).item()
        3.0
    """
    if isinstance(maps, Tensor):
        raise TypeError("maps must be a list with one tensor for each level, got a single tensor")
    maps = list(maps)
    if maps and (low := autocast_dtype(maps[0])):
        maps = [image.to(low) if image.is_floating_point() else image for image in maps]
    _check(maps, locations, weights)
    backend, real = (
        choose_backend(backend, _BACKENDS, maps[0], channels=maps[0].shape[-1]),
        accumulator_dtype(maps[0].dtype),
    )
    locations, weights = locations.to(real), weights.to(real)
    if backend == "torch":
        return plain.deformable_attention(maps, locations, weights)
    return _deformable(locations, weights, backend, maps)
