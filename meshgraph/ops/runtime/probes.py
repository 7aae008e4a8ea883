"""Every look at something private to torch, PyG, numba or timm.

``tests/ops/runtime/test_probes.py`` fails when one of those libraries changes what is read here.
Numba is slow to load, so the functions that need it import it themselves.
"""

import contextlib
import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules import module as global_hooks

_TORCH_LIBRARY_NAMES = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}


# These are asked many times in each call of a layer, so they are not wrapped in functions.
in_function_transform = torch._C._are_functorch_transforms_active
"""Whether ``torch.func`` is transforming the call."""
in_jit_trace = torch._C._is_tracing
in_any_autocast = torch._C._is_any_autocast_enabled
count_dispatch_modes = torch._C._len_torch_dispatch_stack


def in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def outside_function_transforms() -> Any:
    """A context in which new tensors are plain ones, even under ``torch.func``."""
    return torch._C._DisableFuncTorch()


def edit_count(tensor: Tensor) -> int:
    """How often PyTorch has written to ``tensor`` in place."""
    return tensor._version


def is_view(tensor: Tensor) -> bool:
    """Whether autograd knows ``tensor`` as a view of another one."""
    return tensor._base is not None


def uncoalesced_entries(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """A COO matrix's indices and values as they are stored, with repeats and no gradient."""
    return matrix._indices(), matrix._values()


def torch_parallel_for() -> Callable[..., int]:
    """``parallel_for(begin, end, grain, callback, data)``, from PyTorch's C library.

    It shares the range out among PyTorch's threads. Each calls the C function at the address
    ``callback`` with ``(first, last, data)``, where ``data`` points to the given bytes.
    """
    name = _TORCH_LIBRARY_NAMES.get(sys.platform, "libtorch_cpu.so")
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))
    function = library.torch_parallel_for
    integer = ctypes.c_int64
    function.argtypes = [integer, integer, integer, ctypes.c_void_p, ctypes.c_char_p]
    return function


def is_batch_norm(module: nn.Module) -> bool:
    """Whether ``module`` is a batch normalisation of any rank, synchronised and lazy ones too."""
    return isinstance(module, nn.modules.batchnorm._BatchNorm)


def own_parameters(module: nn.Module) -> dict[str, Any]:
    """The module's own parameters by name, with absent ones as ``None``.

    It is many times faster than ``named_parameters``.
    """
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, Any]:
    """The module's own buffers, as in :func:`own_parameters`."""
    return module._buffers


def own_children(module: nn.Module) -> dict[str, Any]:
    """The module's direct children, as in :func:`own_parameters`."""
    return module._modules


def has_hooks(module: nn.Module) -> bool:
    """Whether a hook sees calls to ``module``. A lazy module has one."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or global_hooks._global_forward_hooks
        or global_hooks._global_forward_pre_hooks
        or global_hooks._global_backward_hooks
        or global_hooks._global_backward_pre_hooks
    )


def has_message_hooks(layer: Any) -> bool:
    """Whether a hook sees inside the ``propagate`` or ``edge_updater`` of a PyG layer."""
    return bool(
        layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
        or layer._edge_update_forward_pre_hooks
        or layer._edge_update_forward_hooks
    )


def explainer_mask(layer: Any) -> Tensor:
    """The weight that PyG's explainer gives each edge."""
    return layer._edge_mask.sigmoid() if layer._apply_sigmoid else layer._edge_mask


def copy_message_signatures(source: Any, target: Any) -> None:
    """Gives a PyG layer what PyG read from the message functions of another one's class."""
    for name in ("inspector", "_user_args", "_fused_user_args", "_edge_user_args"):
        setattr(target, name, getattr(source, name))


def mobile_block_classes() -> tuple[type, type]:
    """timm's depthwise separable block, and its inverted residual block."""
    from timm.models._efficientnet_blocks import DepthwiseSeparableConv, InvertedResidual

    return DepthwiseSeparableConv, InvertedResidual


def output_stages(net: Any) -> list[int]:
    """The stages whose maps timm's ``EfficientNetFeatures`` returns. The stem is stage 0."""
    return list(net._stage_out_idx)


def numba_cpu_features() -> str:
    """The instruction sets that numba compiles for, as in ``"+avx2,-avx512f,+fma"``."""
    from numba import config
    from numba.core.codegen import get_host_cpu_features

    return get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


def numba_without_allocator() -> dict[str, Any]:
    """The options under which numba neither allocates arrays nor counts references to them."""
    return {"_nrt": False}


def compile_callback(function: Callable[..., Any], signature: Any, options: dict[str, Any]) -> Any:
    """``numba.cfunc`` with a cache on disk, or without one where no folder can be written."""
    from numba.core.ccallback import CFunc

    callback = CFunc(function, (signature.args, signature.return_type), locals={}, options=options)
    with contextlib.suppress(RuntimeError):
        callback.enable_caching()
    callback.compile()
    return callback
