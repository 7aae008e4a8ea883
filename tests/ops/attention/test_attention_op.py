"""Sparse attention as a citizen of PyTorch: custom op, compiler, export, autograd and errors."""

import pytest
import torch
from torch.library import opcheck

from meshgraph.ops import AttentionPattern, sparse_attention
from meshgraph.ops.dropout import keep_mask
from tests.backends import KERNEL_BACKENDS, TRITON_BACKENDS, device_of
from tests.reference import (
    as_float64,
    assert_all_close,
    dense_attention,
    random_edges,
    with_gradients,
)


def inputs(nodes=9, dtype=torch.float32, device="cpu"):
    return [
        torch.randn(2, nodes, 2, 8, dtype=dtype, device=device, requires_grad=True)
        for _ in range(3)
    ]


@pytest.mark.parametrize("backend", [b for b in KERNEL_BACKENDS if b != "block"])
@pytest.mark.parametrize("extras", [False, True])
def test_opcheck(backend, extras):
    device = device_of(backend)
    q, k, v = inputs(device=device)
    edges = random_edges(9, 9, 30).to(device)
    bias = torch.randn(2, 30, 2, device=device, requires_grad=True) if extras else None
    keep = torch.rand(2, 30, 2, device=device) > 0.3 if extras else None
    opcheck(
        torch.ops.meshgraph.sparse_attention,
        (q, k, v, edges, bias, keep, None, None, 0.5, 1.4, 0, False, extras, extras, backend),
    )
    args = (
        q.detach(),
        k.detach(),
        v.detach(),
        edges,
        None,
        keep,
        None,
        None,
        torch.rand((2, 30, 2) if backend == "cpu" else (2, 9, 2, 2), device=device),
        q.detach(),
        None,
    )
    opcheck(torch.ops.meshgraph.sparse_attention_backward, (*args, 0.5, 1.4, 0, False, backend))


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
@pytest.mark.parametrize("prepared", [False, True])
def test_compiles_whole_for_two_graph_sizes(backend, prepared):
    compiled = torch.compile(sparse_attention, fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes in (9, 23):
        qkv, edges = inputs(nodes, device=device_of(backend)), random_edges(nodes, nodes, 4 * nodes)
        graph = edges.to(device_of(backend))
        out = compiled(*qkv, AttentionPattern(graph, nodes) if prepared else graph, backend=backend)
        exact = as_float64(*qkv)
        assert_all_close(
            with_gradients(out, qkv), with_gradients(dense_attention(*exact, edges)[0], exact)
        )


def test_compiled_code_still_checks_indices():
    compiled = torch.compile(sparse_attention, fullgraph=True, backend="aot_eager")
    with pytest.raises(IndexError, match="source 9"):
        compiled(*inputs(), torch.tensor([[0, 9], [1, 1]]))


@pytest.mark.parametrize("strict", [False, True])
def test_export_holds_plain_ops_only(strict):
    class Attend(torch.nn.Module):
        def forward(self, q, k, v, edges):
            return sparse_attention(q, k, v, edges)

    args = (*inputs(), random_edges(9, 9, 30))
    program = torch.export.export(Attend(), args, strict=strict)
    assert not any("meshgraph" in str(node.target) for node in program.graph.nodes)
    args = (*inputs(), random_edges(9, 9, 30))
    torch.testing.assert_close(program.module()(*args), sparse_attention(*args))


def test_first_and_second_derivatives():
    edges = random_edges(4, 4, 10)
    args = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(4, 2, 3)] * 3 + [(10, 2), ()]
    ]

    def attend(q, k, v, bias, scale):
        return sparse_attention(q, k, v, edges, scale, bias, return_weights=True)[:2]

    assert torch.autograd.gradcheck(attend, args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(attend, args)
    assert torch.autograd.gradgradcheck(lambda x: sparse_attention(x, x, x, edges), args[:1])


def test_create_graph_gives_the_same_gradient_for_a_shared_input():
    x, edges = inputs()[0], random_edges(9, 9, 30)
    grads = [
        torch.autograd.grad(sparse_attention(x, x, x, edges).square().sum(), x, create_graph=c)
        for c in (False, True)
    ]
    assert_all_close(*grads)


def test_torch_func():
    (q, k, v), edges = inputs(), random_edges(9, 9, 30)
    per_sample = torch.vmap(
        torch.func.grad(lambda *qkv: sparse_attention(*qkv, edges).square().sum())
    )(q, k, v)
    assert_all_close(
        [per_sample], torch.autograd.grad(sparse_attention(q, k, v, edges).square().sum(), q)
    )


def test_other_devices_get_the_plain_twin():
    out = sparse_attention(*inputs(device="meta"), AttentionPattern(random_edges(9, 9, 30), 9))
    assert out.is_meta and out.shape == (2, 9, 2, 8)


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
def test_nothing_of_edges_times_channels_is_saved(backend):
    device, saved = device_of(backend), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    ):
        sparse_attention(
            *inputs(device=device),
            random_edges(9, 9, 200).to(device),
            dropout_p=0.1,
            backend=backend,
        )
    assert 0 < max(saved) <= 2 * 200 * 2


def test_full_body_against_masked_dense_attention(body):
    graph = body.coarsen(6890).attention_graph()
    qkv = [torch.randn(1, 6904, 1, 16, requires_grad=True) for _ in range(3)]
    mask = torch.zeros(6904, 6904, dtype=torch.bool).index_put(
        tuple(graph.edge_index.flip(0)), torch.tensor(True)
    )
    exact = as_float64(*qkv)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in exact), mask
    )
    found = with_gradients(sparse_attention(*qkv, graph.edge_index), qkv)
    assert_all_close(found, with_gradients(expected.transpose(1, 2), exact))


def test_bit_equal_across_runs_and_thread_counts(body):
    graph, threads = body.attention_graph(), torch.get_num_threads()
    qkv = [
        torch.randn(2, graph.num_nodes, 8, 32, requires_grad=True) for _ in range(3)
    ]  # large enough to prefetch
    runs = []
    try:
        for count in (1, 2, 2, 5):
            torch.set_num_threads(count)
            runs.append(with_gradients(sparse_attention(*qkv, graph.edge_index), qkv))
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(a, b) for run in runs[1:] for a, b in zip(run, runs[0], strict=True))
    assert_all_close(
        runs[0], with_gradients(sparse_attention(*qkv, graph.edge_index, backend="torch"), qkv)
    )


def test_dropout_masks_are_fair_and_independent():
    keep, factor = keep_mask(torch.zeros(1), (400, 500), 0.25)
    assert factor == pytest.approx(4 / 3)
    assert keep.float().mean() == pytest.approx(0.75, abs=0.005)
    for a, b in (
        (keep[1:], keep[:-1]),
        (keep[:, 1:], keep[:, :-1]),
        (keep, keep_mask(keep, keep.shape, 0.25)[0]),
    ):
        assert (a & b).float().mean() == pytest.approx(0.75**2, abs=0.005)


@pytest.mark.parametrize("backend", TRITON_BACKENDS)
def test_a_named_backend_says_why_it_cannot_serve(backend, monkeypatch):
    edges = random_edges(9, 9, 30)
    with pytest.raises(ValueError, match="got float64"):
        sparse_attention(*inputs(dtype=torch.float64), edges, backend=backend)
    if backend == "block":
        device = device_of(backend)
        with pytest.raises(ValueError, match="no attention weights"):
            sparse_attention(
                *inputs(device=device), edges.to(device), backend=backend, return_weights=True
            )
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="needs CUDA tensors"):
        sparse_attention(*inputs(), edges, backend=backend)


X = torch.zeros(4, 2, 8)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"pattern": torch.tensor([[4], [0]])}, IndexError, "source 4.*4 source nodes"),
        ({"pattern": torch.tensor([[0], [-1]])}, IndexError, "target -1"),
        ({"pattern": torch.tensor([[2**32], [0]])}, IndexError, "out of range"),
        ({"pattern": torch.tensor([[4], [0]]), "backend": "torch"}, IndexError, "source 4"),
        ({"pattern": torch.zeros(2, 3)}, TypeError, "int64 or int32"),
        ({"pattern": torch.zeros(3, 2, dtype=torch.long)}, ValueError, r"\[2, E\]"),
        ({"pattern": [[0], [1]]}, TypeError, "got list"),
        (
            {"pattern": AttentionPattern(torch.tensor([[0], [1]]), 5)},
            ValueError,
            "pattern has 5 sources",
        ),
        ({"q": X[0]}, ValueError, "must have shape"),
        ({"k": X[..., :4]}, ValueError, "must have shape"),
        ({"v": X[:3]}, ValueError, "must have shape"),
        ({"q": X.expand(2, 4, 2, 8), "k": X.expand(3, 4, 2, 8)}, ValueError, "do not broadcast"),
        ({"v": X.double()}, TypeError, "one floating-point dtype"),
        (dict.fromkeys("qkv", X.long()), TypeError, "one floating-point dtype"),
        (dict.fromkeys("qkv", X[..., :0]), ValueError, "at least one head"),
        ({"v": X.to("meta")}, ValueError, "one device"),
        ({"bias": torch.zeros(3, 2)}, ValueError, "bias must broadcast"),
        ({"bias": torch.zeros(2)}, ValueError, "bias must broadcast"),
        ({"bias": torch.ones(2, 2, dtype=torch.bool)}, TypeError, "floating-point"),
        ({"dropout_p": 1.5}, ValueError, "between 0 and 1"),
        ({"backend": "fast"}, ValueError, "backend must be one of"),
        (
            dict.fromkeys("qkv", torch.zeros(4, 1, 5000)) | {"backend": "cpu"},
            ValueError,
            "up to 2048 channels",
        ),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        sparse_attention(
            **{"q": X, "k": X, "v": X, "pattern": torch.tensor([[0, 1], [1, 2]])} | change
        )
