"""A random value for each of ``B`` poses, shaped to broadcast over their joints."""

import roma
import torch
from torch import Generator, Tensor


def uniform(random: Generator, count: int, low: float = 0, high: float = 1) -> Tensor:
    """``[B, 1, 1]``."""
    return low + (high - low) * torch.rand(count, 1, 1, generator=random)


def normal(random: Generator, count: int) -> Tensor:
    """``[B, 1, 1]``, with a standard deviation of 1."""
    return torch.randn(count, 1, 1, generator=random)


def chance(random: Generator, count: int, p: float) -> Tensor:
    """``[B, 1, 1]``: true with the chance ``p``."""
    return torch.rand(count, 1, 1, generator=random) < p


def small_rotations(random: Generator, std: Tensor) -> Tensor:
    """``[B, 3, 3]``, with a standard deviation of ``std`` ``[B, 1, 1]`` radians about each axis."""
    return roma.rotvec_to_rotmat(std[:, 0] * torch.randn(len(std), 3, generator=random))
