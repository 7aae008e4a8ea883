"""Compiles every Triton kernel for one architecture, which needs no GPU, and lists them.

python -m tests.ops.compile_for_gpus 80
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from meshgraph.ops import backends, deformable_attention, sparse_attention
from meshgraph.ops.attention import attend
from meshgraph.ops.gpu import attention, block_attention, deformable
from meshgraph.ops.scores import GAT, GAT_V2


def compile_launch(kernel, programs, like, *args, **constants):
    """Binds and specialises the arguments as a real launch does, but stops after compiling."""
    compiled = kernel.warmup(*args, grid=(programs,), **constants)
    ptx, name = (
        compiled.asm["ptx"],
        f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}",
    )
    atomics = "atom." in ptx or "red.global" in ptx
    print(
        name,
        like.dtype,
        len(compiled.asm["cubin"]),
        "mma" in ptx,
        atomics,
        compiled.metadata.shared,
    )


def main():
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    backends._obstacle = lambda *_: None
    attention.launch = block_attention.launch = deformable.launch = compile_launch
    edges = torch.tensor([[0, 1, 2], [1, 1, 0]])
    # One plain case like a model's, one with every option, and one in which every size is 1.
    for dtype, batch, heads, channels, extras in [
        (torch.bfloat16, 16, 8, 32, False),
        (torch.float32, 2, 3, 24, True),
        (torch.float16, 1, 1, 1, False),
    ]:
        x = torch.zeros(batch, 3, heads, channels, dtype=dtype, requires_grad=True)
        options = (
            {"bias": torch.zeros(3, heads, requires_grad=True), "dropout_p": 0.1} if extras else {}
        )
        result = sparse_attention(x, x, x, edges, backend="triton", return_weights=True, **options)
        (result.out.sum() + (result.weights.sum() if extras else 0)).backward()
        for score, count in ((GAT, 2), (GAT_V2, 1)) if channels > 1 else ():
            vectors = torch.zeros(count, heads, channels, requires_grad=True)
            bias = options.get("bias") if score == GAT else None
            features = x if extras and score == GAT_V2 else None
            q = x + 1 if extras else x
            out = attend(
                q, x, x, edges, 0.2, bias, 0.1 * extras, "triton", False, score, vectors, features
            )
            out.sum().backward()
        sparse_attention(x, x, x, edges, backend="block", **options).sum().backward()
        torch.use_deterministic_algorithms(extras)
        maps = [x.new_zeros(batch, side, side, heads, channels) for side in (4, 1)]
        weights = torch.zeros(batch, 5, heads, 2, 4, requires_grad=True)
        deformable_attention(
            maps, torch.zeros(*weights.shape, 2), weights, "triton"
        ).sum().backward()


if __name__ == "__main__":
    main()
