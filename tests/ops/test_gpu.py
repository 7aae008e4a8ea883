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
from tests.cuda_graphs import record
from tests.ops.deformable.test_deformable import inputs as deformable_inputs
from tests.reference import assert_all_close, with_gradients

pytestmark = pytest.mark.skipif(not TRITON_BACKENDS, reason="needs Triton")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
every_op = pytest.mark.parametrize("op", ["triton", "block", "deformable"])

ROOT = Path(__file__).parents[2]
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
BODY_NODES = 6904  # SMPL's vertices, and 14 joints
MOST_SHARED_BYTES = 48 << 10  # what every GPU gives a program

TENSOR_CORE_KERNELS = {
    "block_attention.attend",
    "block_attention.differentiate_targets",
    "block_attention.differentiate_sources",
}
SORT_KERNEL = "deformable._sort"
ATOMIC_KERNELS = {SORT_KERNEL, "deformable._sum"}
KERNELS = {
    "attention.attend",
    "attention.differentiate_targets",
    "attention.differentiate_sources",
    "deformable._forward",
    "deformable._differentiate_points",
    *TENSOR_CORE_KERNELS,
    *ATOMIC_KERNELS,
}

TRAIN_WITHOUT_TRITON = """
import sys
sys.modules["triton"] = None

import torch
from meshgraph.nn import *

x = torch.randn(1, 3, 8)
y = BodySparseAttention(8, 1)(x, torch.tensor([[0], [1]]))
maps = [torch.randn(1, 8, 2, 2)]
DeformableMeshAttention(8, 1, 1)(y, x[..., :2], maps).sum().backward()
"""


@pytest.mark.parametrize("architecture", ["80", "90"])
def test_every_kernel_compiles_in_every_dtype(architecture):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.ops.compile_for_gpus", architecture]
    by_dtype = json.loads(subprocess.check_output(command, cwd=ROOT, env=env))
    assert set(by_dtype) == {str(dtype) for dtype in DTYPES}

    for dtype, kernels in by_dtype.items():
        unused = {SORT_KERNEL} if dtype == "torch.float16" else set()  # too few points to sort
        assert {kernel["name"] for kernel in kernels} == KERNELS - unused
        for kernel in kernels:
            assert kernel["binary_bytes"] > 0
            assert kernel["shared_bytes"] <= MOST_SHARED_BYTES
            assert kernel["tensor_cores"] == (kernel["name"] in TENSOR_CORE_KERNELS)
            assert kernel["atomics"] == (kernel["name"] in ATOMIC_KERNELS)


def test_training_needs_no_triton():
    subprocess.run([sys.executable, "-c", TRAIN_WITHOUT_TRITON], cwd=ROOT, check=True)


def full_size_attention(body, backend, dtype):
    edges = body.coarsen(6890).attention_graph().edge_index
    pattern = AttentionPattern(edges.cuda(), BODY_NODES)
    shape = (4, BODY_NODES, 8, 32)
    leaves = [torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True) for _ in range(3)]

    def call(query, key, value, backend=backend):
        return sparse_attention(query, key, value, pattern, backend=backend)

    return leaves, call


def full_size_deformable(dtype):
    sizes = [(56, 56), (28, 28), (14, 14), (7, 7)]
    maps, locations, weights = deformable_inputs(
        "triton", sizes, batch=2, queries=BODY_NODES, heads=8, channels=32, points=4, dtype=dtype
    )
    # Off the pixels' edges, where rounding decides which of two gradients a location has.
    cells = (locations.detach() * 224).floor()
    locations = ((cells + 0.5) / 224).requires_grad_()

    def call(locations, weights, *maps, backend="triton"):
        return deformable_attention(maps, locations, weights, backend)

    return [locations, weights, *maps], call


def full_size(body, op, dtype):
    """An op's inputs at the size of DeFormer's, and a function that runs it on them."""
    if op == "deformable":
        return full_size_deformable(dtype)
    return full_size_attention(body, op, dtype)


@needs_cuda
@pytest.mark.parametrize("dtype", DTYPES)
@every_op
def test_full_size_against_float64(body, op, dtype):
    """The judge is the plain twin, which the small cases hold to the dense formula."""
    leaves, call = full_size(body, op, dtype)
    found = with_gradients(call(*leaves), leaves)

    exact_leaves = [leaf.detach().double().requires_grad_() for leaf in leaves]
    expected = with_gradients(call(*exact_leaves, backend="torch"), exact_leaves)
    assert_all_close(found, expected, dtype)
    if op != "deformable":  # whose atomics add in any order
        second_run = with_gradients(call(*leaves), leaves)
        assert all(map(torch.equal, found, second_run))


@needs_cuda
@every_op
def test_cuda_graphs(body, op):
    leaves, call = full_size(body, op, torch.bfloat16)

    def step():
        out = call(*leaves)
        return [out.detach(), *torch.autograd.grad(out, leaves, torch.ones_like(out))]

    recording, outputs = record(step)
    with torch.no_grad():
        leaves[-1].normal_()
    recording.replay()
    assert_all_close(outputs, step(), torch.bfloat16)


@needs_cuda
@pytest.mark.parametrize("backend", ["triton", "block"])
def test_offsets_past_two_billion(backend):
    """The last sample starts past 2^31 elements, and must equal that sample alone."""
    free_bytes, _ = torch.cuda.mem_get_info()
    if free_bytes < 45 << 30:
        pytest.skip("needs 45 GB")
    sample_shape = (4096, 8, 64)
    batch = torch.randn(1025, *sample_shape, device="cuda", dtype=torch.bfloat16)
    edges = torch.randint(4096, (2, 8000), device="cuda")

    def results_of_last_sample(x):
        x = x.detach().requires_grad_()
        out = sparse_attention(x, x, x, edges, backend=backend)
        (grad,) = torch.autograd.grad(out, x, x.detach())
        return [result.reshape(-1, *sample_shape)[-1].clone() for result in (out.detach(), grad)]

    in_batch = results_of_last_sample(batch)
    alone = results_of_last_sample(batch[-1])
    assert all(map(torch.equal, in_batch, alone))
