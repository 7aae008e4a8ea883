import numpy as np
import pytest
import torch
from PIL import Image

from meshgraph.geometry.crops import Crop
from meshgraph.keypoints.heatmaps import gaussian_maps
from meshgraph.models import CropPoseNet
from meshgraph.models.crop_pose import CropMaps
from meshgraph.pipelines.crop_keypoints import keypoints_in_boxes, keypoints_in_crops

pytest.importorskip("timm")


class SpotFinder(CropPoseNet):
    """Puts every joint at the crop's centre of brightness, with a confidence of 0.5."""

    def forward(self, images):
        height, width = self.size
        light = (images[:, 0].float() - 130).clamp(min=0)  # brighter than the padding
        light = light / light.sum((1, 2), keepdim=True)
        x = (light.sum(1) * (torch.arange(width) + 0.5)).sum(1) / width
        y = (light.sum(2) * (torch.arange(height) + 0.5)).sum(1) / height

        points = torch.stack([x, y], -1)[:, None].expand(-1, len(self.skeleton), -1)
        return CropMaps(
            log_heatmaps=gaussian_maps(points, 64, 48, 1.25).log(),
            points=points,
            confidence_logits=torch.zeros(points.shape[:2]),
        )


@pytest.fixture
def finder():
    return SpotFinder(levels=[0], rank=1).eval()


@pytest.fixture
def picture():
    """Black, with a white square around x = 305, y = 205."""
    picture = np.zeros((500, 640, 3), np.uint8)
    picture[185:225, 285:325] = 255
    return picture


@pytest.mark.parametrize("mirror", [False, True])
def test_keypoints_come_back_in_the_pictures_pixels(finder, picture, mirror):
    boxes = [[260, 150, 340, 260], [100, 20, 630, 490]]
    found = keypoints_in_boxes(picture, boxes, finder, mirror)
    np.testing.assert_allclose(found, np.broadcast_to([305, 205, 0.5], (2, 23, 3)), atol=0.3)

    turned = Crop(290, 220, side=150, angle=0.7, mirrored=True)
    found = keypoints_in_crops([(Image.fromarray(picture), turned)], finder, mirror)
    np.testing.assert_allclose(found[0, 0, :2], [305, 205], atol=0.1)


def test_no_boxes_give_no_people(finder, picture):
    assert keypoints_in_boxes(picture, [], finder).shape == (0, 23, 3)


def test_bad_input_is_named(finder, picture):
    with pytest.raises(ValueError, match=r"shape \[people, 4\]"):
        keypoints_in_boxes(picture, [0, 0, 9, 9], finder)
    with pytest.raises(ValueError, match="x0 < x1"):
        keypoints_in_boxes(picture, [[9, 0, 9, 9]], finder)
    with pytest.raises(ValueError, match="training mode"):
        keypoints_in_boxes(picture, [[0, 0, 9, 9]], finder.train())
