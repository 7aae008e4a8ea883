"""Random numbers that depend only on given seeds, so that any batch can be made again."""

import numpy as np
import torch


def combined_seed(*seeds: int) -> int:
    """One seed for each combination of ``seeds``, such as a run's seed and a step."""
    return int(np.random.SeedSequence(seeds).generate_state(1)[0])


def generator(*seeds: int) -> torch.Generator:
    """A CPU generator of its own for each combination of ``seeds``."""
    return torch.Generator().manual_seed(combined_seed(*seeds))
