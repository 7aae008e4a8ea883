"""The rank of a noisy matrix, by empirical variational Bayesian matrix factorization."""

import numpy as np
import torch
from torch import Tensor

_GRID = 2000


def vbmf_rank(matrix: Tensor) -> int:
    """How many singular values stand out of the noise, and at least 1.

    This is the global analytic solution of Nakajima et al. (2013). The noise's variance is the one
    with the least free energy, which has several local minima and so is searched on a grid.

    Example:
        >>> _ = torch.manual_seed(0)
        >>> vbmf_rank(torch.randn(60, 7) @ torch.randn(7, 200) + torch.randn(60, 200))
        7
    """
    short, long = sorted(matrix.shape)
    power = torch.linalg.svdvals(matrix.detach().cpu().double()).square().numpy() / long
    if short < 2 or not power[0] > 0:
        return 1
    power = np.maximum(power / power[0], 1e-14)  # below this lies float32's rounding
    alpha = short / long
    tau = 2.5129 * np.sqrt(alpha)
    threshold = (1 + tau) * (1 + alpha / tau)
    most = int(np.ceil(short / (1 + alpha))) - 1
    variances = np.geomspace(max(power[most] / threshold, power[most:].mean()), power.mean(), _GRID)
    x = power / variances[:, None]
    gap = np.maximum(x, threshold) - 1 - alpha
    t = (gap + np.sqrt(gap**2 - 4 * alpha)) / 2
    kept = np.log1p(t) + alpha * np.log1p(t / alpha) - t
    energy = (x - np.log(x) + np.where(x > threshold, kept, 0)).sum(1)
    return max(int((x[energy.argmin()] > threshold).sum()), 1)
