"""A pose machine as a backbone."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from meshgraph.models.pose_machine import PoseMachine


class PoseFrontEnd(nn.Module):
    """A backbone that gives a pose machine's trunk maps.

    The map at the stages' stride is replaced by the last stage's features.

    Args:
        machine: Such as the factorized MobileNetV2 of the preset ``"fast"``, which is copied; or
            the arguments of a new one.
    """

    frozen = False

    def __init__(self, machine: PoseMachine | Mapping[str, Any]) -> None:
        super().__init__()
        if isinstance(machine, PoseMachine):
            self.machine = copy.deepcopy(machine)
        else:
            self.machine = PoseMachine(**machine)
        self.machine.requires_grad_(True)
        self.machine.head.requires_grad_(False)  # it is never run, so it would get no gradient
        self.config = {"machine": self.machine.config}

        trunk = self.machine.backbone
        stage_stride = round(2 * self.machine.stride)  # the head doubles the stages' resolution
        self._refined_level = trunk.strides.index(stage_stride)
        self.strides = trunk.strides
        self.channels = list(trunk.channels)
        self.channels[self._refined_level] = self.machine.head.in_channels
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        """From RGB ``[B, 3, H, W]`` to maps from fine to coarse."""
        maps = self.machine.backbone(images)
        maps[self._refined_level] = self.machine.features(maps)[-1]
        return maps
