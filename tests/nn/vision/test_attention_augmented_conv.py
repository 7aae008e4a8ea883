import copy

import pytest
import torch

from meshgraph.nn import AttentionAugmentedConv2d
from tests.reference import assert_all_close, with_gradients


def by_the_formula(layer, x):
    """Each query's logits against every pixel, spelled out."""
    height, width = x.shape[2:]
    parts = layer.qkv(x).flatten(2).split(layer.qkv_channels, dim=1)
    query, key, value = (part.unflatten(1, (layer.heads, -1)) for part in parts)
    positions = torch.cartesian_prod(torch.arange(height), torch.arange(width))

    outputs = []
    for pixel, position in enumerate(positions):
        offsets = (positions - position).clamp(-layer.max_distance, layer.max_distance)
        row_index, column_index = (offsets + layer.max_distance).T
        relative = layer.relative[0, row_index] + layer.relative[1, column_index]
        logits = (query[..., pixel, None] * (key + relative.T)).sum(2) / query.shape[2] ** 0.5
        weights = logits.softmax(-1)
        outputs.append((value * weights[:, :, None]).sum(-1).flatten(1))

    attended = torch.stack(outputs, -1).unflatten(-1, (height, width))
    return torch.cat([layer.conv(x), layer.mix(attended)], dim=1)


@pytest.mark.parametrize("size", [(1, 1), (3, 7), (6, 2)])
def test_equals_the_formula(size):
    layer = AttentionAugmentedConv2d(
        5, 30, key_channels=6, value_channels=24, heads=2, max_distance=3
    )
    exact = copy.deepcopy(layer).double()
    x = torch.randn(2, 5, *size, requires_grad=True)
    expected = with_gradients(by_the_formula(exact, x.double()), [x, *exact.parameters()])
    assert_all_close(with_gradients(layer(x), [x, *layer.parameters()]), expected)
    with torch.no_grad():
        assert_all_close([layer(x)], expected[:1])


def test_downsampling_keeps_odd_sizes_and_no_logits_are_saved():
    layer = AttentionAugmentedConv2d(8, 16, downsample=2)
    saved_sizes = []

    def record(tensor):
        saved_sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        assert layer(torch.randn(1, 8, 63, 61)).shape == (1, 16, 63, 61)
    attended_pixels = 32 * 31
    assert max(saved_sizes) < attended_pixels**2 / 3


def test_bad_sizes_are_named():
    with pytest.raises(ValueError, match="multiples of the 4 heads"):
        AttentionAugmentedConv2d(8, 16, key_channels=6)
    with pytest.raises(ValueError, match="kernel_size odd"):
        AttentionAugmentedConv2d(8, 16, 2)
