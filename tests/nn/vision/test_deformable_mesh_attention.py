import pytest
import torch

from meshgraph.nn import DeformableMeshAttention
from tests.reference import assert_all_close, dense_deformable, randomize, with_gradients

SIZES = [(5, 8), (3, 2), (1, 1)]
WIDTH_AND_HEIGHT = torch.tensor(SIZES).flip(1).view(3, 1, 2)  # broadcasts over [..., L, K, 2]


def inputs(queries=7):
    query = torch.randn(2, queries, 16, requires_grad=True)
    points = torch.rand(2, queries, 2, requires_grad=True)
    maps = [torch.randn(2, 16, *size, requires_grad=True) for size in SIZES]
    return query, points, maps


@pytest.fixture
def layer():
    return randomize(DeformableMeshAttention(16, heads=2, levels=3, points=2))


def in_float64(linear, x):
    return x.double() @ linear.weight.double().T + linear.bias.double()


def test_equation_2(layer):
    query, points, maps = inputs()
    pos = torch.randn(7, 16)
    shape = (2, 7, 2, 3, 2)  # [B, Q, H, L, K]

    offsets = in_float64(layer.lin_offset, query + pos).view(*shape, 2)
    locations = points[:, :, None, None, None] + offsets / WIDTH_AND_HEIGHT
    logits = in_float64(layer.lin_weight, query + pos).view(shape)
    weights = logits.flatten(-2).softmax(-1).view(shape)
    values = [in_float64(layer.lin_value, image.movedim(1, -1)) for image in maps]
    values_by_head = [image.unflatten(-1, (2, 8)) for image in values]
    sampled = dense_deformable(values_by_head, locations, weights)
    expected = in_float64(layer.lin_out, sampled.flatten(2))

    leaves = [query, points, *maps, *layer.parameters()]
    found = layer(query, points, maps, pos)
    assert_all_close(with_gradients(found, leaves), with_gradients(expected, leaves))


def test_starts_as_deformable_detr():
    query, points, maps = inputs()
    layer = DeformableMeshAttention(16, heads=8, levels=3, points=4)
    _, (locations, weights) = layer(query, points, maps, return_attention_weights=True)

    offsets_in_pixels = (locations - points[:, :, None, None, None]) * WIDTH_AND_HEIGHT
    rays = torch.tensor([[1, 0], [1, 1], [0, 1], [-1, 1], [-1, 0], [-1, -1], [0, -1], [1, -1.0]])
    steps = torch.arange(1, 5).view(4, 1)
    expected = rays.view(8, 1, 1, 2) * steps
    assert_all_close([offsets_in_pixels], [expected.expand_as(offsets_in_pixels)])
    torch.testing.assert_close(weights, torch.full_like(weights, 1 / 12))


def test_flat_batches(layer):
    query, points, maps = inputs()
    flat = layer(query.flatten(0, 1), points.flatten(0, 1), maps)
    assert torch.equal(flat, layer(query, points, maps).flatten(0, 1))


def test_points_shared_by_all_images(layer):
    query, points, maps = inputs()
    shared = points[0]
    assert torch.equal(layer(query, shared, maps), layer(query, shared.expand(2, 7, 2), maps))


def test_half_precision(layer):
    query, points, maps = inputs()
    expected = layer(query, points, maps)

    with torch.autocast("cpu", torch.bfloat16):
        out, (locations, _) = layer(query, points, maps, return_attention_weights=True)
    assert locations.dtype == torch.float32

    half = layer.half()(query.half(), points, [image.half() for image in maps])
    assert_all_close([out, half], [expected, expected], torch.bfloat16)


def test_compiles_for_two_sizes(layer):
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for queries in (7, 12):
        query, points, maps = inputs(queries)
        found = with_gradients(compiled(query, points, maps), [query, points])
        expected = with_gradients(layer(query, points, maps), [query, points])
        assert_all_close(found, expected)


def test_exports(layer):
    args = inputs()
    exported = torch.export.export(layer, args).module()
    assert_all_close([exported(*args)], [layer(*args)])


def test_bad_input_is_named(layer):
    query, points, maps = inputs()
    with pytest.raises(ValueError, match="list of 3 maps"):
        layer(query, points, maps[:2])
    with pytest.raises(ValueError, match="map 0 must have shape"):
        layer(query, points, [image.movedim(1, -1) for image in maps])
    with pytest.raises(ValueError, match="query must have shape"):
        layer(query[:1], points, maps)
    with pytest.raises(ValueError, match="reference_points must have shape"):
        layer(query, torch.rand(2, 7, 3), maps)
