"""The rank of a noisy matrix, by empirical variational Bayesian matrix factorization."""

import numpy as np
import torch
from torch import Tensor

_GRID_POINTS = 2000  # noise variances that are tried
_ROUNDING_FLOOR = 1e-14  # relative to the largest squared singular value; less is rounding error
_TAU_FACTOR = 2.5129  # the paper's threshold tau is about this times the root of the aspect ratio


def vbmf_rank(matrix: Tensor) -> int:
    """How many singular values stand out of the noise, and at least 1.

    This is the global analytic solution of Nakajima et al. (2013). The noise's variance is the one
    with the least free energy, which has several local minima and so is searched on a grid.

    Example:
        >>> _ = torch.manual_seed(0)
        >>> vbmf_rank(torch.randn(60, 7) @ torch.randn(7, 200) + torch.randn(60, 200))
        7
    """
    short_side, long_side = sorted(matrix.shape)
    singular_values = torch.linalg.svdvals(matrix.detach().cpu().double())
    power = singular_values.square().numpy() / long_side
    if short_side < 2 or not power[0] > 0:
        return 1
    power = np.maximum(power / power[0], _ROUNDING_FLOOR)

    # A component is signal if its power over the noise's variance exceeds the threshold.
    aspect = short_side / long_side
    tau = _TAU_FACTOR * np.sqrt(aspect)
    threshold = (1 + tau) * (1 + aspect / tau)

    max_rank = int(np.ceil(short_side / (1 + aspect))) - 1
    min_variance = max(power[max_rank] / threshold, power[max_rank:].mean())
    variances = np.geomspace(min_variance, power.mean(), _GRID_POINTS)
    signal_to_noise = power / variances[:, None]

    best = _free_energy(signal_to_noise, aspect, threshold).argmin()
    rank = int((signal_to_noise[best] > threshold).sum())
    return max(rank, 1)


def _free_energy(signal_to_noise: np.ndarray, aspect: float, threshold: float) -> np.ndarray:
    """``[variances, components] -> [variances]``, up to a constant."""
    gap = np.maximum(signal_to_noise, threshold) - 1 - aspect
    tau = (gap + np.sqrt(gap**2 - 4 * aspect)) / 2
    signal_term = np.log1p(tau) + aspect * np.log1p(tau / aspect) - tau
    noise_term = signal_to_noise - np.log(signal_to_noise)
    return (noise_term + np.where(signal_to_noise > threshold, signal_term, 0)).sum(1)
