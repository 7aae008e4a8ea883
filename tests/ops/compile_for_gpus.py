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
from meshgraph.ops.attention import GATScore, GATv2Score, attend
from meshgraph.ops.deformable import triton_maps as deformable_maps
from meshgraph.ops.runtime import backends

WARP_SIZE = 32
CASES = [
    # dtype, [B, N, H, C], and whether to use every option
    (torch.bfloat16, (16, 3, 8, 32), False),  # like a model's call
    (torch.float32, (2, 70, 3, 24), True),
    (torch.float16, (1, 3, 1, 1), False),  # Triton makes a constant of each size that is 1
]

compiled_kernels = []
original_run = triton.JITFunction.run


def kernel_name(kernel, args):
    """The op and the function. The edge kernels are one function, which is given its pass."""
    passes = [arg for arg in args if isinstance(arg, triton.JITFunction)]
    function = passes[0].fn if passes else kernel.fn
    op = function.__module__.split(".")[-2]
    return f"{op}.{function.__name__}"


def compile_only(kernel, *args, warmup, **options):
    """Binds and specialises the arguments as a real launch does, but stops after compiling."""
    compiled = original_run(kernel, *args, warmup=True, **options)
    ptx = compiled.asm["ptx"]
    compiled_kernels.append(
        {
            "name": kernel_name(kernel, args),
            "binary_bytes": len(compiled.asm["cubin"]),
            "shared_bytes": compiled.metadata.shared,
            "tensor_cores": "mma" in ptx,
            "atomics": "atom." in ptx or "red.global" in ptx,
        }
    )


def pretend_to_have_gpu(architecture):
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", architecture, WARP_SIZE),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    backends._obstacle = lambda *_: None


def example_edges(nodes, with_hub):
    edges = torch.tensor([[0, 1, 2], [1, 1, 0]])
    if not with_hub:
        return edges
    to_hub = torch.stack([torch.arange(nodes), torch.zeros(nodes, dtype=torch.long)])
    return torch.cat([edges, to_hub, to_hub.flip(0)], 1)


def call_attention(x, every_option):
    _, nodes, heads, channels = x.shape
    edges = example_edges(nodes, with_hub=every_option)
    num_edges = edges.shape[1]
    bias = torch.zeros(num_edges, heads, requires_grad=True) if every_option else None
    dropout_p = 0.1 if every_option else 0.0

    options = {"bias": bias, "dropout_p": dropout_p}
    result = sparse_attention(x, x, x, edges, backend="triton", return_weights=True, **options)
    loss = result.out.sum() + result.weights.sum() if every_option else result.out.sum()
    loss.backward()
    sparse_attention(x, x, x, edges, backend="block", **options).sum().backward()
    if channels == 1:
        return

    query = x + 1 if every_option else x  # a tensor of its own, or the value itself
    vector = torch.zeros(1, heads, channels, requires_grad=True)
    edge_features = None
    if every_option:
        edge_features = x.new_zeros(num_edges, heads, channels, requires_grad=True)
    for score in (GATScore(vector, vector, 0.2, bias), GATv2Score(vector, 0.2, edge_features)):
        out = attend(query, x, x, edges, score=score, dropout_p=dropout_p, backend="triton")
        out.sum().backward()


def call_deformable(x, every_option):
    batch, _, heads, channels = x.shape
    queries, points = 5, 4
    torch.use_deterministic_algorithms(every_option)
    maps = [x.new_zeros(batch, side, side, heads, channels) for side in (4, 1)]
    weights = torch.zeros(batch, queries, heads, len(maps), points, requires_grad=True)
    locations = torch.zeros(*weights.shape, 2)
    deformable_attention(maps, locations, weights, "triton").sum().backward()


def main():
    pretend_to_have_gpu(architecture=int(sys.argv[1]))
    deformable_maps._SORT_FROM = 100  # the first two cases have more points
    by_dtype = {}
    for dtype, shape, every_option in CASES:
        x = torch.zeros(shape, dtype=dtype, requires_grad=True)
        call_attention(x, every_option)
        call_deformable(x, every_option)
        by_dtype[str(dtype)] = compiled_kernels.copy()
        compiled_kernels.clear()
    print(json.dumps(by_dtype))


if __name__ == "__main__":
    main()
