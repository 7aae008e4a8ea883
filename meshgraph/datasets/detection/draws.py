"""Random numbers that are drawn on a device, so that the host never waits for it."""

import torch
from torch import Tensor

from meshgraph.datasets.seeding import combined_seed


class Draws:
    """Tensors of any shape, which depend only on the seeds and the kind of device."""

    def __init__(self, device: torch.device, *seeds: int) -> None:
        self.device = device
        self._generator = torch.Generator(device).manual_seed(combined_seed(*seeds))

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self._generator)

    def normal(self, *shape: int, std: float = 1.0) -> Tensor:
        return torch.empty(shape, device=self.device).normal_(0, std, generator=self._generator)

    def chance(self, *shape: int, p: float) -> Tensor:
        """True with the chance ``p``."""
        return self.uniform(*shape) < p

    def integers(self, *shape: int, below: int) -> Tensor:
        return torch.randint(below, shape, generator=self._generator, device=self.device)

    def permutation(self, count: int) -> Tensor:
        return self.uniform(count).argsort()
