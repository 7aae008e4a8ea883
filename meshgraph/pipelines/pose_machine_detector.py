"""The bottom-up detector: a pose machine's maps of a whole picture, grouped into people."""

import numpy as np
import torch
from PIL import Image

from meshgraph.geometry.crops import pixels
from meshgraph.graphs import Skeleton
from meshgraph.keypoints.grouping import group_people, without_doubles
from meshgraph.models import PoseMachine

THRESHOLD = 0.3
MIN_SIZE = 32
MAX_SIZE = 2048
_MAX_LONG_SIDE = 3  # times ``size``: a panorama is scaled by its long side, and not by its area
_MIRRORED_JOINTS = PoseMachine.skeleton.mirrored
_COCO17_JOINTS = [PoseMachine.skeleton.index(name) for name in Skeleton.named("coco17").names]


class PoseMachineDetector:
    """A pose machine as a :class:`~meshgraph.pipelines.detection.Detector`.

    The settings are those of :func:`meshgraph.detect`.
    """

    def __init__(
        self,
        machine: PoseMachine,
        size: int | None = None,
        stages: int | None = None,
        threshold: float = THRESHOLD,
    ) -> None:
        max_stages = len(machine.stages)
        size = machine.size if size is None else size
        stages = max_stages if stages is None else stages
        if not (MIN_SIZE <= size <= MAX_SIZE and 0 < stages <= max_stages and 0 <= threshold <= 1):
            raise ValueError(
                f"size must be from {MIN_SIZE} to {MAX_SIZE}, stages from 1 to {max_stages} and "
                f"threshold from 0 to 1; got {size}, {stages} and {threshold}"
            )
        if machine.training:
            raise ValueError("the model is in training mode; call model.eval() first")

        self.machine = machine
        self.size = size
        self.stages = stages
        self.threshold = threshold

    @torch.no_grad()
    def __call__(self, picture: Image.Image) -> np.ndarray:
        machine = self.machine
        picture_size = np.array(picture.size)
        input_size = self._input_size(picture_size)
        resized = picture.resize(tuple(input_size), Image.Resampling.BILINEAR, reducing_gap=2)

        images = pixels(resized)[None].to(machine.norm.weight.device)
        maps = machine(images, self.stages)
        heatmaps = maps.heatmaps[0].float().cpu().numpy()
        fields = maps.fields[0].float().cpu().numpy()

        people = group_people(heatmaps, fields, machine.limbs.numpy(), self.threshold)
        people = without_doubles(people, _MIRRORED_JOINTS)
        people[..., :2] *= machine.stride * picture_size / input_size  # from cells to pixels
        return people[:, _COCO17_JOINTS].astype(np.float32)

    def _input_size(self, picture_size: np.ndarray) -> np.ndarray:
        """The width and height at which the machine sees the picture.

        Both are multiples of the stride of its stages' feature maps, so that no cell of those is
        mostly padding.
        """
        area = picture_size.prod(dtype=float)
        scale = self.size * min(area**-0.5, _MAX_LONG_SIDE / picture_size.max())
        feature_stride = 2 * self.machine.stride  # the output maps are the features upsampled by 2
        cells = np.maximum((picture_size * scale / feature_stride).round(), 1)
        return (cells * feature_stride).astype(int)
