"""A pose machine as a backbone."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from meshgraph.models.pose_machine import PoseMachine


class PoseFrontEnd(nn.Module):
    """A pose machine's trunk maps, with its last stage's features in place of those it refines.

    Args:
        machine: Such as the factorized MobileNetV2 of the preset ``"fast"``, which is copied; or
            the arguments of a new one.
    """

    frozen = False

    def __init__(self, machine: PoseMachine | Mapping[str, Any]) -> None:
        super().__init__()
        self.machine = (
            copy.deepcopy(machine) if isinstance(machine, PoseMachine) else PoseMachine(**machine)
        )
        self.machine.requires_grad_(True).head.requires_grad_(False)
        self.config, trunk = {"machine": self.machine.config}, self.machine.backbone
        self.strides, self._level = (
            trunk.strides,
            trunk.strides.index(round(2 * self.machine.stride)),
        )
        self.channels = list(trunk.channels)
        self.channels[self._level] = self.machine.head.in_channels
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.machine.backbone(images)
        maps[self._level] = self.machine.features(maps)[-1]
        return maps
