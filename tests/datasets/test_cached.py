"""The cache of a frozen backbone's features."""

import torch

from meshgraph.datasets import CocoPeople
from meshgraph.datasets.cached import CachedFeatures
from meshgraph.models import Backbone


def test_cached_features_are_the_backbones_and_are_computed_once(coco, tmp_path):
    backbone = Backbone("test_resnet", [2, 3], frozen=True)
    data = CocoPeople(coco, size=32)
    batch = CachedFeatures(data, backbone, samples=10, folder=tmp_path).batch(0, 0, 5)

    # The boxes tell which of the source's samples were drawn.
    source = data.batch(0, 0, 64)
    same_boxes = (batch.boxes[:, None] == source.boxes).flatten(2).all(2)
    expected = backbone(source.images[same_boxes.int().argmax(1)])
    torch.testing.assert_close(batch.images[1].float(), expected[1], rtol=0.01, atol=1e-3)

    backbone.forward = None
    again = CachedFeatures(data, backbone, samples=10, folder=tmp_path).batch(0, 0, 5)
    assert torch.equal(again.images[0], batch.images[0])
