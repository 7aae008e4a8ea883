"""Compiles every Triton kernel for one architecture, which needs no GPU, and lists them as JSON.

python -m tests.ops.compile_for_gpus 80
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from meshgraph.ops import deformable_attention, sparse_attention
from meshgraph.ops.attention import attend
from meshgraph.ops.attention.scores import GAT, GAT_V2
from meshgraph.ops.deformable import triton_maps as deformable_maps
from meshgraph.ops.runtime import backends

compiled_kernels = []
run = triton.JITFunction.run


def compile_only(kernel, *args, warmup, **options):
    """Binds and specialises the arguments as a real launch does, but stops after compiling."""
    compiled = run(kernel, *args, warmup=True, **options)
    ptx = compiled.asm["ptx"]
    # The edge kernels are one function, which is given its pass.
    function = next((x for x in args if isinstance(x, triton.JITFunction)), kernel).fn
    compiled_kernels.append(
        {
            "name": f"{function.__module__.rpartition('.')[2]}.{function.__name__}",
            "binary_bytes": len(compiled.asm["cubin"]),
            "shared_bytes": compiled.metadata.shared,
            "tensor_cores": "mma" in ptx,
            "atomics": "atom." in ptx or "red.global" in ptx,
        }
    )


def call_attention(x, extras):
    _, nodes, heads, channels = x.shape
    edges = torch.tensor([[0, 1, 2], [1, 1, 0]])
    if extras:  # node 0 becomes a hub at both ends
        others = torch.arange(nodes)
        spokes = torch.stack([others, 0 * others])
        edges = torch.cat([edges, spokes, spokes.flip(0)], 1)
    bias = torch.zeros(edges.shape[1], heads, requires_grad=True) if extras else None
    dropout_p = 0.1 if extras else 0.0
    options = {"bias": bias, "dropout_p": dropout_p}
    result = sparse_attention(x, x, x, edges, backend="triton", return_weights=True, **options)
    (result.out.sum() + (result.weights.sum() if extras else 0)).backward()
    sparse_attention(x, x, x, edges, backend="block", **options).sum().backward()

    for score, count in ((GAT, 2), (GAT_V2, 1)) if channels > 1 else ():
        features = x.new_zeros(edges.shape[1], heads, channels, requires_grad=True)
        out = attend(
            x + 1 if extras else x,
            x,
            x,
            edges,
            factor=0.2,
            bias=bias if score == GAT else None,
            dropout_p=dropout_p,
            backend="triton",
            return_weights=False,
            score=score,
            vectors=torch.zeros(count, heads, channels, requires_grad=True),
            features=features if extras and score == GAT_V2 else None,
        )
        out.sum().backward()


def call_deformable(x, extras):
    batch, _, heads, channels = x.shape
    torch.use_deterministic_algorithms(extras)
    maps = [x.new_zeros(batch, side, side, heads, channels) for side in (4, 1)]
    weights = torch.zeros(batch, 5, heads, 2, 4, requires_grad=True)
    locations = torch.zeros(*weights.shape, 2)
    deformable_attention(maps, locations, weights, "triton").sum().backward()


def main():
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    backends._obstacle = lambda *_: None
    deformable_maps._SORT_FROM = 100  # the first two cases have more points
    # One plain case like a model's, one with every option, and one in which every size is 1.
    cases = [
        (torch.bfloat16, (16, 3, 8, 32), False),
        (torch.float32, (2, 70, 3, 24), True),
        (torch.float16, (1, 3, 1, 1), False),
    ]
    by_dtype = {}
    for dtype, shape, extras in cases:
        x = torch.zeros(shape, dtype=dtype, requires_grad=True)
        call_attention(x, extras)
        call_deformable(x, extras)
        by_dtype[str(dtype)] = compiled_kernels.copy()
        compiled_kernels.clear()
    print(json.dumps(by_dtype))


if __name__ == "__main__":
    main()
