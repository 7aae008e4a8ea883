"""Repairs the frames in which a detector took left for right."""

import numpy as np

_PRICE = 1.2  # body sizes of movement that exchanging the sides for one second must save


def swapped_frames(left: np.ndarray, right: np.ndarray, size: float, fps: float) -> np.ndarray:
    """``[T]``: the frames to exchange for the least movement, if most frames are right.

    Args:
        left: ``[T, J, 2]``, one side's arm or leg, with NaN where a joint is missing.
        size: The body's, in the same units.
    """

    def moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.linalg.norm(after[1:] - before[:-1], axis=-1)

    crossed = moved(left, right) + moved(right, left) - moved(left, left) - moved(right, right)
    changes = (np.nansum(crossed, 1) / (2 * left.shape[1] * size)).tolist()
    # Viterbi's algorithm over two states needs only the difference of their costs.
    price, choices = _PRICE / fps, []
    lead = price
    for change in changes:
        choices.append((lead + change < 0, lead <= change))
        lead = min(lead, change) - min(0, lead + change) + price
    states = [lead < 0]
    for choice in reversed(choices):
        states.append(choice[states[-1]])
    return np.array(states[::-1])
