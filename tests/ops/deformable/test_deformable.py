"""Every backend of deformable attention against the dense float64 formula."""

import pytest
import torch
from torch.library import opcheck

from meshgraph.ops import deformable_attention
from tests.backends import DEFORMABLE_BACKENDS, device_of
from tests.reference import as_float64, assert_all_close, dense_deformable, with_gradients

every_backend = pytest.mark.parametrize("backend", DEFORMABLE_BACKENDS)
every_kernel = pytest.mark.parametrize("backend", DEFORMABLE_BACKENDS[1:])
SIZES = [(5, 7), (4, 2), (1, 1)]


def inputs(
    backend, sizes=SIZES, batch=2, queries=6, heads=2, channels=8, points=3, dtype=torch.float32
):
    """About a third of the locations lie outside."""
    shape, real = (
        (batch, queries, heads, len(sizes), points),
        torch.promote_types(dtype, torch.float32),
    )
    maps = [torch.randn(batch, *size, heads, channels).to(dtype) for size in sizes]
    tensors = [
        *maps,
        1.3 * torch.rand(*shape, 2, dtype=real) - 0.15,
        torch.randn(shape, dtype=real),
    ]
    *maps, locations, weights = (x.to(device_of(backend)).requires_grad_() for x in tensors)
    return maps, locations, weights


def check(backend, maps, locations, weights, call=deformable_attention):
    out = call(maps, locations, weights, backend)
    exact = as_float64(locations, weights, *maps)
    expected = with_gradients(dense_deformable(exact[2:], *exact[:2]), exact)
    assert_all_close(with_gradients(out, [locations, weights, *maps]), expected, out.dtype)
    return out


@every_backend
@pytest.mark.parametrize(("heads", "channels"), [(3, 1), (2, 8), (4, 24), (1, 64), (2, 128)])
def test_head_sizes(backend, heads, channels):
    check(backend, *inputs(backend, heads=heads, channels=channels))


@every_backend
@pytest.mark.parametrize(("batch", "queries"), [(1, 129), (65, 1), (154, 2), (0, 3), (2, 0)])
def test_batch_sizes(backend, batch, queries):
    check(backend, *inputs(backend, batch=batch, queries=queries))


@every_backend
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_dtypes(backend, dtype):
    if dtype == torch.float64 and backend == "triton":
        pytest.skip("Triton kernels accumulate in float32")
    assert check(backend, *inputs(backend, dtype=dtype)).dtype == dtype


@every_backend
def test_autocast_keeps_locations_exact(backend):
    maps, locations, weights = inputs(backend, [(3, 600)])
    with torch.autocast(locations.device.type, torch.bfloat16):
        out = deformable_attention(maps, locations, weights, backend)
    assert out.dtype == torch.bfloat16
    assert_all_close(
        [out], [deformable_attention(maps, locations, weights, backend)], torch.bfloat16
    )


@every_backend
def test_wild_locations_add_nothing(backend):
    maps, locations, weights = inputs(backend, queries=20)
    wild = torch.tensor(
        [torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 2.0**31, -(2.0**63), 1e9, 7.0, -7.0]
    )
    with torch.no_grad():
        locations[:, :10, ..., 0] = wild.view(10, 1, 1, 1).to(locations)
        locations[:, 5:15, ..., 1] = wild.view(10, 1, 1, 1).to(locations)
    assert not check(backend, maps, locations, weights)[:, :15].any()


@every_backend
def test_pixel_centres_and_corners(backend):
    image = torch.arange(1.0, 9).view(1, 2, 4, 1, 1).to(device_of(backend))
    places = torch.tensor(
        [[5 / 8, 1 / 4], [1 / 8, 3 / 4], [0, 0], [1, 1], [-1 / 8, 1 / 4], [9 / 8, 1 / 4]]
    ).to(image)
    out = deformable_attention(
        [image], places.view(1, 6, 1, 1, 1, 2), image.new_ones(1, 6, 1, 1, 1), backend
    )
    assert out.flatten().tolist() == [3, 5, 1 / 4, 8 / 4, 0, 0]


@every_backend
def test_strided_inputs_and_a_plain_sum(backend):
    maps, locations, weights = inputs(backend)
    maps = [
        maps[0].transpose(1, 2),
        maps[1].movedim(-1, 1).contiguous().movedim(1, -1),
        maps[2][:1].expand_as(maps[2]),
    ]
    locations, weights = locations[:, :, :1].expand_as(locations), weights.mT.contiguous().mT
    check(backend, maps, locations, weights)
    grads = [
        torch.autograd.grad(deformable_attention(maps, locations, weights, b).sum(), maps)
        for b in (backend, "torch")
    ]
    assert_all_close(*grads)


@every_kernel
def test_opcheck(backend):
    maps, locations, weights = inputs(backend)
    opcheck(torch.ops.meshgraph.deformable_attention, (locations, weights, backend, maps))
    grad = torch.randn(2, 6, 2, 8, device=weights.device)
    args = (locations.detach(), weights.detach(), grad, backend, [image.detach() for image in maps])
    opcheck(torch.ops.meshgraph.deformable_attention_backward, args)


@every_kernel
def test_compiles_whole_for_two_sizes(backend):
    compiled = torch.compile(
        deformable_attention, fullgraph=True, dynamic=True, backend="aot_eager"
    )
    check(backend, *inputs(backend), call=compiled)
    check(backend, *inputs(backend, [(3, 9), (6, 2), (1, 1)], queries=11), call=compiled)


@every_kernel
def test_repeatable_gradients(backend):
    args = inputs(backend, queries=50)
    torch.use_deterministic_algorithms(True)
    try:
        check(backend, *args)
        first, second = (
            with_gradients(deformable_attention(*args, backend), args[0]) for _ in range(2)
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))


@pytest.mark.skipif("triton" not in DEFORMABLE_BACKENDS, reason="needs Triton")
@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("channels", [3, 16])
def test_points_sorted_by_cell(channels, repeatable, monkeypatch):
    """Only many points are sorted. Here cells hold from no points to more than a lane takes."""
    from meshgraph.ops.deformable import triton_maps as deformable_maps

    monkeypatch.setattr(deformable_maps, "_SORT_FROM", 0)
    torch.use_deterministic_algorithms(repeatable)
    try:
        check("triton", *inputs("triton", [(9, 7), (1, 1)], queries=40, channels=channels))
    finally:
        torch.use_deterministic_algorithms(False)


def test_any_thread_count_gives_the_same_bits():
    (maps, locations, weights), threads, runs = (
        inputs("cpu", batch=1, queries=3000),
        torch.get_num_threads(),
        [],
    )
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            runs.append(
                with_gradients(
                    deformable_attention(maps, locations, weights), [*maps, locations, weights]
                )
            )
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *runs))


def test_first_and_second_derivatives():
    maps, *rest = inputs("cpu", batch=1, queries=2, channels=3, dtype=torch.float64)

    def attend(locations, weights, *maps):
        return deformable_attention(maps, locations, weights)

    assert torch.autograd.gradcheck(attend, [*rest, *maps])
    if torch.__version__ < "2.14":
        pytest.skip("grid_sample has no second derivative here")
    assert torch.autograd.gradgradcheck(attend, [*rest, *maps], fast_mode=True)


def test_export_holds_plain_ops_only():
    class Attend(torch.nn.Module):
        def forward(self, maps, locations, weights):
            return deformable_attention(maps, locations, weights)

    program, args = torch.export.export(Attend(), inputs("cpu")), inputs("cpu")
    assert not any("meshgraph" in str(node.target) for node in program.graph.nodes)
    assert_all_close([program.module()(*args)], [deformable_attention(*args)])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda m, p, w: (m[:2], p, w), ValueError, "3 levels and there are 2 maps"),
        (lambda m, p, w: (m[0], p, w), TypeError, "list"),
        (lambda m, p, w: (m, p[..., :1], w), ValueError, "locations must have shape"),
        (lambda m, p, w: (m, p, w[:, :3]), ValueError, "locations must have shape"),
        (lambda m, p, w: ([*m[:2], m[2][:1]], p, w), ValueError, "map 2 must have shape"),
        (lambda m, p, w: ([*m[:2], m[2][..., :4]], p, w), ValueError, "map 2 must have shape"),
        (lambda m, p, w: ([*m[:2], m[2][:, :0]], p, w), ValueError, "not empty"),
        (lambda m, p, w: ([*m[:2], m[2].double()], p, w), TypeError, "one dtype"),
        (lambda m, p, w: (m, p.long(), w), TypeError, "floating-point"),
        (lambda m, p, w: (m, p, w.to("meta")), ValueError, "one device"),
        (lambda m, p, w: (m, p, w, "block"), ValueError, "backend must be one of"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        deformable_attention(*change(*inputs("cpu")))
