"""Every backend of deformable attention against the dense float64 formula."""

import pytest
import torch
from torch.library import opcheck

from meshgraph.ops import deformable_attention
from tests.backends import DEFORMABLE_BACKENDS, device_of
from tests.reference import as_float64, assert_all_close, dense_deformable, with_gradients

every_backend = pytest.mark.parametrize("backend", DEFORMABLE_BACKENDS)
every_kernel = pytest.mark.parametrize(
    "backend", [backend for backend in DEFORMABLE_BACKENDS if backend != "torch"]
)
SIZES = [(5, 7), (4, 2), (1, 1)]


def inputs(
    backend, sizes=SIZES, batch=2, queries=6, heads=2, channels=8, points=3, dtype=torch.float32
):
    """Maps, locations and weights. About a third of the locations lie outside."""
    shape = (batch, queries, heads, len(sizes), points)
    sum_dtype = torch.promote_types(dtype, torch.float32)

    def leaf(tensor):
        return tensor.to(device_of(backend)).requires_grad_()

    maps = [leaf(torch.randn(batch, *size, heads, channels).to(dtype)) for size in sizes]
    locations = leaf(1.3 * torch.rand(*shape, 2, dtype=sum_dtype) - 0.15)
    weights = leaf(torch.randn(shape, dtype=sum_dtype))
    return maps, locations, weights


def check(backend, maps, locations, weights, call=deformable_attention):
    """Compares the output and every gradient with the dense formula's, and returns the output."""
    out = call(maps, locations, weights, backend)
    found = with_gradients(out, [locations, weights, *maps])

    locations, weights, *maps = as_float64(locations, weights, *maps)
    dense = dense_deformable(maps, locations, weights)
    assert_all_close(found, with_gradients(dense, [locations, weights, *maps]), out.dtype)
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
    expected = deformable_attention(maps, locations, weights, backend)
    assert_all_close([out], [expected], torch.bfloat16)


@every_backend
def test_wild_locations_add_nothing(backend):
    maps, locations, weights = inputs(backend, queries=20)
    wild = torch.tensor(
        [torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 2.0**31, -(2.0**63), 1e9, 7.0, -7.0]
    )
    with torch.no_grad():
        locations[:, :10, ..., 0] = wild.view(10, 1, 1, 1).to(locations)
        locations[:, 5:15, ..., 1] = wild.view(10, 1, 1, 1).to(locations)
    out = check(backend, maps, locations, weights)
    assert not out[:, :15].any()


@every_backend
def test_pixel_centres_and_corners(backend):
    image = torch.arange(1.0, 9).view(1, 2, 4, 1, 1).to(device_of(backend))
    value_at = {
        (5 / 8, 1 / 4): 3,  # pixels' centres
        (1 / 8, 3 / 4): 5,
        (0, 0): 1 / 4,  # the map's corners
        (1, 1): 8 / 4,
        (-1 / 8, 1 / 4): 0,  # half a pixel outside
        (9 / 8, 1 / 4): 0,
    }
    locations = image.new_tensor(list(value_at)).view(1, 6, 1, 1, 1, 2)
    weights = image.new_ones(1, 6, 1, 1, 1)
    out = deformable_attention([image], locations, weights, backend)
    assert out.flatten().tolist() == list(value_at.values())


@every_backend
def test_strided_inputs_and_a_plain_sum(backend):
    maps, locations, weights = inputs(backend)
    transposed = maps[0].transpose(1, 2)
    channels_first = maps[1].movedim(-1, 1).contiguous().movedim(1, -1)
    broadcast = maps[2][:1].expand_as(maps[2])
    maps = [transposed, channels_first, broadcast]
    locations = locations[:, :, :1].expand_as(locations)
    weights = weights.mT.contiguous().mT
    check(backend, maps, locations, weights)

    # The gradient that a sum hands back has strides of 0.
    total = deformable_attention(maps, locations, weights, backend).sum()
    plain_total = deformable_attention(maps, locations, weights, "torch").sum()
    assert_all_close(torch.autograd.grad(total, maps), torch.autograd.grad(plain_total, maps))


@every_kernel
def test_opcheck(backend):
    maps, locations, weights = inputs(backend)
    opcheck(torch.ops.meshgraph.deformable_attention, (locations, weights, backend, maps))

    grad_out = torch.randn(2, 6, 2, 8, device=weights.device)
    maps = [image.detach() for image in maps]
    args = (locations.detach(), weights.detach(), grad_out, backend, maps)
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
    maps, locations, weights = inputs(backend, queries=50)
    torch.use_deterministic_algorithms(True)
    try:
        check(backend, maps, locations, weights)
        first = with_gradients(deformable_attention(maps, locations, weights, backend), maps)
        second = with_gradients(deformable_attention(maps, locations, weights, backend), maps)
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))


@pytest.mark.skipif("triton" not in DEFORMABLE_BACKENDS, reason="needs Triton")
@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("channels", [3, 16])
def test_points_sorted_by_cell(channels, repeatable, monkeypatch):
    """Cells hold from no points to more than a lane takes."""
    from meshgraph.ops.deformable import triton_maps

    monkeypatch.setattr(triton_maps, "_SORT_FROM", 0)  # so few points would not be sorted
    torch.use_deterministic_algorithms(repeatable)
    try:
        check("triton", *inputs("triton", [(9, 7), (1, 1)], queries=40, channels=channels))
    finally:
        torch.use_deterministic_algorithms(False)


def test_any_thread_count_gives_the_same_bits():
    maps, locations, weights = inputs("cpu", batch=1, queries=3000)
    original_count = torch.get_num_threads()
    runs = []
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            out = deformable_attention(maps, locations, weights)
            runs.append(with_gradients(out, [*maps, locations, weights]))
    finally:
        torch.set_num_threads(original_count)
    assert all(map(torch.equal, *runs))


def test_first_and_second_derivatives():
    maps, locations, weights = inputs("cpu", batch=1, queries=2, channels=3, dtype=torch.float64)
    leaves = [locations, weights, *maps]

    def attend(locations, weights, *maps):
        return deformable_attention(maps, locations, weights)

    assert torch.autograd.gradcheck(attend, leaves)
    if torch.__version__ < "2.14":
        pytest.skip("grid_sample has no second derivative here")
    assert torch.autograd.gradgradcheck(attend, leaves, fast_mode=True)


def test_export_holds_plain_ops_only():
    class Attend(torch.nn.Module):
        def forward(self, maps, locations, weights):
            return deformable_attention(maps, locations, weights)

    program = torch.export.export(Attend(), inputs("cpu"))
    assert not any("meshgraph" in str(node.target) for node in program.graph.nodes)
    args = inputs("cpu")
    assert_all_close([program.module()(*args)], [deformable_attention(*args)])


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("maps", lambda maps: maps[:2], ValueError, "3 levels and there are 2 maps"),
        ("maps", lambda maps: maps[0], TypeError, "list"),
        ("locations", lambda xy: xy[..., :1], ValueError, "locations must have shape"),
        ("locations", lambda xy: xy.long(), TypeError, "floating-point"),
        ("weights", lambda weights: weights[:, :3], ValueError, "locations must have shape"),
        ("weights", lambda weights: weights.to("meta"), ValueError, "one device"),
        ("backend", lambda _: "block", ValueError, "backend must be one of"),
    ],
)
def test_a_bad_argument_is_named(name, spoil, error, message):
    maps, locations, weights = inputs("cpu")
    arguments = {"maps": maps, "locations": locations, "weights": weights, "backend": "auto"}
    arguments[name] = spoil(arguments[name])
    with pytest.raises(error, match=message):
        deformable_attention(**arguments)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda image: image[:1], ValueError, "map 2 must have shape"),
        (lambda image: image[..., :4], ValueError, "map 2 must have shape"),
        (lambda image: image[:, :0], ValueError, "not empty"),
        (lambda image: image.double(), TypeError, "one dtype"),
    ],
)
def test_a_bad_map_is_named(spoil, error, message):
    maps, locations, weights = inputs("cpu")
    maps[2] = spoil(maps[2])
    with pytest.raises(error, match=message):
        deformable_attention(maps, locations, weights)
