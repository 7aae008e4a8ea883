import pytest
import torch

from meshgraph.nn import DeformableMeshAttention
from tests.reference import assert_all_close, dense_deformable, randomize, with_gradients

SIZES = [(5, 8), (3, 2), (1, 1)]


def inputs(queries=7):
    query, points = torch.randn(2, queries, 16), torch.rand(2, queries, 2)
    return (
        query.requires_grad_(),
        points.requires_grad_(),
        [torch.randn(2, 16, *size, requires_grad=True) for size in SIZES],
    )


@pytest.fixture
def layer():
    return randomize(DeformableMeshAttention(16, heads=2, levels=3, points=2))


def test_equation_2(layer):
    query, points, maps = inputs()
    pos, leaves = torch.randn(7, 16), [query, points, *maps, *layer.parameters()]

    def dense(lin, x):
        return x.double() @ lin.weight.double().T + lin.bias.double()

    offsets = dense(layer.lin_offset, query + pos).view(2, 7, 2, 3, 2, 2)
    locations = points[:, :, None, None, None] + offsets / torch.tensor(SIZES).flip(1)[:, None]
    weights = dense(layer.lin_weight, query + pos).view(2, 7, 2, 6).softmax(-1).view(2, 7, 2, 3, 2)
    values = [dense(layer.lin_value, image.movedim(1, -1)).unflatten(-1, (2, 8)) for image in maps]
    expected = dense(layer.lin_out, dense_deformable(values, locations, weights).flatten(2))
    assert_all_close(
        with_gradients(layer(query, points, maps, pos), leaves), with_gradients(expected, leaves)
    )


def test_starts_as_deformable_detr():
    query, points, maps = inputs()
    _, (locations, weights) = DeformableMeshAttention(16, 8, 3, 4)(
        query, points, maps, return_attention_weights=True
    )
    rays = torch.tensor([[1, 0], [1, 1], [0, 1], [-1, 1], [-1, 0], [-1, -1], [0, -1], [1, -1.0]])
    pixels = (locations - points[:, :, None, None, None]) * torch.tensor(SIZES).flip(1)[:, None]
    assert_all_close(
        [pixels], [(rays[:, None, None] * torch.arange(1, 5)[:, None]).expand_as(pixels)]
    )
    torch.testing.assert_close(weights, torch.full_like(weights, 1 / 12))


def test_flat_batches_and_shared_points(layer):
    query, points, maps = inputs()
    assert torch.equal(
        layer(query.flatten(0, 1), points.flatten(0, 1), maps),
        layer(query, points, maps).flatten(0, 1),
    )
    assert torch.equal(layer(query, points[0], maps), layer(query, points[0].expand(2, 7, 2), maps))


def test_half_precision(layer):
    query, points, maps = inputs()
    expected = layer(query, points, maps)
    with torch.autocast("cpu", torch.bfloat16):
        out, (locations, _) = layer(query, points, maps, return_attention_weights=True)
    assert locations.dtype == torch.float32
    half = layer.half()(query.half(), points, [image.half() for image in maps])
    assert_all_close([out, half], [expected, expected], torch.bfloat16)


def test_compiles_and_exports(layer):
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for queries in (7, 12):
        args = inputs(queries)
        assert_all_close(
            with_gradients(compiled(*args), args[:2]), with_gradients(layer(*args), args[:2])
        )
    assert_all_close([torch.export.export(layer, args).module()(*args)], [layer(*args)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, p, m: (q, p, m[:2]), "list of 3 maps"),
        (lambda q, p, m: (q, p, [image.movedim(1, -1) for image in m]), "map 0 must have shape"),
        (lambda q, p, m: (q[:1], p, m), "query must have shape"),
        (lambda q, p, m: (q, q[..., :3], m), "reference_points must have shape"),
    ],
)
def test_bad_input_is_named(layer, change, message):
    with pytest.raises(ValueError, match=message):
        layer(*change(*inputs()))
