import copy

import pytest
import torch

from meshgraph.nn import AttentionAugmentedConv2d
from tests.reference import assert_all_close, with_gradients


def by_the_formula(layer, x):
    """Each query's logits against every pixel, spelled out."""
    height, width, reach = *x.shape[2:], layer.max_distance
    q, k, v = (
        t.flatten(2).unflatten(1, (layer.heads, -1)) for t in layer.qkv(x).split(layer.widths, 1)
    )
    places = [(row, column) for row in range(height) for column in range(width)]
    outputs = []
    for i, here in enumerate(places):
        offsets = (torch.tensor(places) - torch.tensor(here)).clamp(-reach, reach) + reach
        keys = k + (layer.relative[0, offsets[:, 0]] + layer.relative[1, offsets[:, 1]]).T
        weights = ((q[..., i, None] * keys).sum(2) / q.shape[2] ** 0.5).softmax(-1)
        outputs.append((v * weights[:, :, None]).sum(-1).flatten(1))
    return torch.cat(
        [layer.conv(x), layer.mix(torch.stack(outputs, -1).unflatten(-1, (height, width)))], 1
    )


@pytest.mark.parametrize("size", [(1, 1), (3, 7), (6, 2)])
def test_equals_the_formula(size):
    layer = AttentionAugmentedConv2d(
        5, 30, key_channels=6, value_channels=24, heads=2, max_distance=3
    )
    exact, x = copy.deepcopy(layer).double(), torch.randn(2, 5, *size, requires_grad=True)
    expected = with_gradients(by_the_formula(exact, x.double()), [x, *exact.parameters()])
    assert_all_close(with_gradients(layer(x), [x, *layer.parameters()]), expected)
    with torch.no_grad():
        assert_all_close([layer(x)], expected[:1])


def test_downsampling_keeps_odd_sizes_and_no_logits_are_saved():
    layer, sizes = AttentionAugmentedConv2d(8, 16, downsample=2), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.numel()) or x, lambda x: x
    ):
        assert layer(torch.randn(1, 8, 63, 61)).shape == (1, 16, 63, 61)
    assert max(sizes) < (32 * 31) ** 2 / 3


def test_bad_sizes_are_named():
    with pytest.raises(ValueError, match="multiples of the 4 heads"):
        AttentionAugmentedConv2d(8, 16, key_channels=6)
    with pytest.raises(ValueError, match="kernel_size odd"):
        AttentionAugmentedConv2d(8, 16, 2)
