"""Triton kernels as GPU code: compiled anywhere, and run at full size where there is CUDA."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from meshgraph.ops import AttentionPattern, deformable_attention, sparse_attention
from tests.backends import TRITON_BACKENDS
from tests.ops.deformable.test_deformable import inputs as deformable_inputs
from tests.reference import assert_all_close, with_gradients

pytestmark = pytest.mark.skipif(not TRITON_BACKENDS, reason="needs Triton")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
ROOT = Path(__file__).parents[2]
KERNELS = {
    "edge_kernels.attend",
    "edge_kernels.differentiate_targets",
    "edge_kernels.differentiate_sources",
    "block_attention._forward",
    "block_attention._backward_targets",
    "block_attention._backward_sources",
    "deformable._forward",
    "deformable._differentiate_points",
    "deformable_maps._sort",
    "deformable_maps._sum",
}


@pytest.mark.parametrize("architecture", ["80", "90"])
def test_every_kernel_compiles_in_every_dtype(architecture):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.ops.compile_for_gpus", architecture]
    by_dtype = json.loads(subprocess.check_output(command, cwd=ROOT, env=env))
    assert set(by_dtype) == {*map(str, DTYPES)}
    for dtype, kernels in by_dtype.items():
        unused = {"deformable_maps._sort"} if dtype == "torch.float16" else set()  # too few points
        assert {kernel["name"] for kernel in kernels} == KERNELS - unused
        for kernel in kernels:
            assert kernel["binary_bytes"] > 0
            assert kernel["shared_bytes"] <= 48 << 10
            assert kernel["tensor_cores"] == kernel["name"].startswith("block")
            assert kernel["atomics"] == kernel["name"].startswith("deformable_maps")


def test_training_needs_no_triton():
    code = (
        "import sys; sys.modules['triton'] = None; import torch; from meshgraph.nn import *;"
        "x = torch.randn(1, 3, 8); y = BodySparseAttention(8, 1)(x, torch.tensor([[0], [1]]));"
        "DeformableMeshAttention(8, 1, 1)(y, x[..., :2], [torch.randn(1, 8, 2, "
        "2)]).sum().backward()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def body_attention(body, backend, dtype):
    graph = body.coarsen(6890).attention_graph()
    pattern = AttentionPattern(graph.edge_index.cuda(), 6904)
    leaves = [
        torch.randn(4, 6904, 8, 32, device="cuda", dtype=dtype, requires_grad=True)
        for _ in range(3)
    ]
    return leaves, lambda *qkv, backend=backend: sparse_attention(*qkv, pattern, backend=backend)


def body_deformable(dtype):
    sizes = [(56, 56), (28, 28), (14, 14), (7, 7)]
    maps, locations, weights = deformable_inputs("triton", sizes, 2, 6904, 8, 32, 4, dtype)
    # Off the pixels' edges, where rounding decides which of two gradients a location has.
    locations = ((locations.detach() * 224).floor().add(0.5) / 224).requires_grad_()
    return [locations, weights, *maps], lambda p, w, *m, backend="triton": deformable_attention(
        m, p, w, backend
    )


def full_size(body, op, dtype):
    return body_deformable(dtype) if op == "deformable" else body_attention(body, op, dtype)


@needs_cuda
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["triton", "block", "deformable"])
def test_full_size_against_float64(body, op, dtype):
    """The judge is the plain twin, which the small cases hold to the dense formula."""
    leaves, call = full_size(body, op, dtype)
    exact = [leaf.detach().double().requires_grad_() for leaf in leaves]
    found = with_gradients(call(*leaves), leaves)
    assert_all_close(found, with_gradients(call(*exact, backend="torch"), exact), dtype)
    if op != "deformable":
        assert all(map(torch.equal, found, with_gradients(call(*leaves), leaves)))


@needs_cuda
@pytest.mark.parametrize("op", ["triton", "block", "deformable"])
def test_cuda_graphs(body, op):
    """Capturing fails if anything waits for the device."""
    leaves, call = full_size(body, op, torch.bfloat16)

    def step():
        out = call(*leaves)
        return [out.detach(), *torch.autograd.grad(out, leaves, torch.ones_like(out))]

    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step()
    with torch.no_grad():
        leaves[-1].normal_()
    graph.replay()
    assert_all_close(captured, step(), torch.bfloat16)


@needs_cuda
@pytest.mark.parametrize("op", ["triton", "block"])
def test_offsets_past_two_billion(op):
    """The last sample starts past 2^31 elements, and must equal that sample alone."""
    if torch.cuda.mem_get_info()[0] < 45 << 30:
        pytest.skip("needs 45 GB")
    x = torch.randn(1025, 4096, 8, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    last = x[-1].detach().requires_grad_()
    edges = torch.randint(4096, (2, 8000), device="cuda")
    found = []
    for leaf in (x, last):
        out = sparse_attention(leaf, leaf, leaf, edges, backend=op)
        grad = torch.autograd.grad(out, leaf, leaf.detach())[0]
        found.append([t.reshape(-1, 4096, 8, 64)[-1].clone() for t in (out.detach(), grad)])
    assert all(map(torch.equal, *found))
