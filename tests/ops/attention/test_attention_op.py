"""Sparse attention as a part of PyTorch: custom op, compiler, export and autograd."""

import pytest
import torch
from torch.library import opcheck

from meshgraph.ops import AttentionPattern, sparse_attention
from meshgraph.ops.attention.records import BackwardInputs, Inputs
from tests.backends import KERNEL_BACKENDS, device_of
from tests.ops.attention.cases import random_leaf, random_qkv
from tests.reference import (
    as_float64,
    assert_all_close,
    dense_attention,
    random_edges,
    with_gradients,
)


@pytest.mark.parametrize("backend", [name for name in KERNEL_BACKENDS if name != "block"])
@pytest.mark.parametrize("every_option", [False, True])
def test_opcheck(backend, every_option):
    device = device_of(backend)
    query, key, value = random_qkv(backend)
    edges = random_edges(9, 7, 30).to(device)
    inputs = Inputs(query, key, value, edges, factor=0.5, keep_scale=1.4, backend=backend)
    if every_option:
        inputs = inputs._replace(
            bias=random_leaf(backend, 2, 30, 2),
            keep=torch.rand(2, 30, 2, device=device) > 0.3,
            return_weights=True,
            for_backward=True,
        )
    opcheck(torch.ops.meshgraph.sparse_attention, tuple(inputs))

    detached = inputs._replace(
        query=query.detach(), key=key.detach(), value=value.detach(), bias=None
    )
    saved_shape = (2, 30, 2) if backend == "cpu" else (2, 7, 2, 2)  # weights, or statistics
    saved = torch.rand(saved_shape, device=device)
    backward_inputs = BackwardInputs(*detached, saved=saved, grad_out=query.detach())
    opcheck(torch.ops.meshgraph.sparse_attention_backward, tuple(backward_inputs))


def test_the_backward_record_begins_with_the_forward_one():
    assert BackwardInputs._fields[: len(Inputs._fields)] == Inputs._fields


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
@pytest.mark.parametrize("prepared", [False, True])
def test_compiles_whole_for_two_graph_sizes(backend, prepared):
    compiled = torch.compile(sparse_attention, fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes in (9, 23):
        qkv = random_qkv(backend, sources=nodes, targets=nodes)
        edges = random_edges(nodes, nodes, 4 * nodes)
        graph = edges.to(device_of(backend))
        if prepared:
            graph = AttentionPattern(graph, nodes)
        out = compiled(*qkv, graph, backend=backend)

        exact_qkv = as_float64(*qkv)
        exact_out, _ = dense_attention(*exact_qkv, edges)
        assert_all_close(with_gradients(out, qkv), with_gradients(exact_out, exact_qkv))


def test_compiles_whole_with_two_batch_dimensions():
    compiled = torch.compile(sparse_attention, fullgraph=True, backend="aot_eager")
    qkv = random_qkv(batch=(2, 3))
    edges = random_edges(9, 7, 30)
    options = {"bias": torch.randn(30, 2), "return_weights": True}
    found = compiled(*qkv, edges, **options)
    expected = sparse_attention(*qkv, edges, **options)
    assert_all_close(with_gradients(found, qkv), with_gradients(expected, qkv))


def test_compiled_code_still_checks_indices():
    compiled = torch.compile(sparse_attention, fullgraph=True, backend="aot_eager")
    with pytest.raises(IndexError, match="source 9"):
        compiled(*random_qkv(), torch.tensor([[0, 9], [1, 1]]))


@pytest.mark.parametrize("strict", [False, True])
def test_export_holds_plain_ops_only(strict):
    class Attend(torch.nn.Module):
        def forward(self, query, key, value, edges):
            return sparse_attention(query, key, value, edges)

    def random_call():
        return *random_qkv(), random_edges(9, 7, 30)

    program = torch.export.export(Attend(), random_call(), strict=strict)
    assert not any("meshgraph" in str(node.target) for node in program.graph.nodes)
    call = random_call()
    torch.testing.assert_close(program.module()(*call), sparse_attention(*call))


def test_first_and_second_derivatives():
    edges = random_edges(4, 4, 10)
    qkv = random_qkv(sources=4, targets=4, channels=3, batch=(), dtype=torch.float64)
    bias = random_leaf("cpu", 10, 2, dtype=torch.float64)
    scale = random_leaf("cpu", dtype=torch.float64)

    def attend(query, key, value, bias, scale):
        result = sparse_attention(query, key, value, edges, scale, bias, return_weights=True)
        return result.out, result.weights

    assert torch.autograd.gradcheck(attend, [*qkv, bias, scale], check_forward_ad=True)
    assert torch.autograd.gradgradcheck(attend, [*qkv, bias, scale])
    assert torch.autograd.gradgradcheck(lambda x: sparse_attention(x, x, x, edges), qkv[:1])


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
def test_create_graph_gives_the_same_gradient_for_a_shared_input(backend):
    x = random_leaf(backend, 2, 9, 2, 8)
    edges = random_edges(9, 9, 30).to(x.device)

    def gradient(create_graph):
        loss = sparse_attention(x, x, x, edges, backend=backend).square().sum()
        return torch.autograd.grad(loss, x, create_graph=create_graph)

    assert_all_close(gradient(create_graph=False), gradient(create_graph=True))


def test_torch_func():
    query, key, value = random_qkv()
    edges = random_edges(9, 7, 30)

    def loss(query, key, value):
        return sparse_attention(query, key, value, edges).square().sum()

    per_sample = torch.vmap(torch.func.grad(loss))(query, key, value)
    assert_all_close([per_sample], torch.autograd.grad(loss(query, key, value), query))


def test_other_devices_get_the_plain_twin():
    qkv = [x.to("meta") for x in random_qkv()]
    out = sparse_attention(*qkv, AttentionPattern(random_edges(9, 7, 30), (9, 7)))
    assert out.is_meta
    assert out.shape == (2, 7, 2, 8)


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
def test_nothing_of_edges_times_channels_is_saved(backend):
    samples, num_edges, heads = 2, 200, 2
    qkv = random_qkv(backend, heads=heads, batch=(samples,))
    edges = random_edges(9, 7, num_edges).to(device_of(backend))
    saved_sizes = []

    def note_size(tensor):
        saved_sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note_size, lambda tensor: tensor):
        sparse_attention(*qkv, edges, dropout_p=0.1, backend=backend)
    assert 0 < max(saved_sizes) <= samples * num_edges * heads
