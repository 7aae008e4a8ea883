"""Repairs the frames in which a detector took left for right."""

import numpy as np

# The penalty for each second of swapped frames, in body sizes: a swap must save more movement.
_SWAP_COST = 1.2


def _movement(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """``[T - 1, J]``: how far it is from ``before`` in each frame to ``after`` in the next."""
    return np.linalg.norm(after[1:] - before[:-1], axis=-1)


def _cheapest_swaps(switch_costs: list[float], swap_cost: float) -> np.ndarray:
    """``[T]``: Viterbi's algorithm over the two states of a frame, kept and swapped.

    Args:
        switch_costs: ``[T - 1]``, for changing the state after each frame. They may be negative.
        swap_cost: For each frame that is swapped.
    """
    # How much more the best path that ends swapped costs than the best that ends kept.
    extra_cost = swap_cost
    # Backpointers: whether the best path to a kept, or a swapped, frame comes from a swapped one.
    swapped_before_kept = []
    swapped_before_swapped = []
    for switch_cost in switch_costs:
        swapped_before_kept.append(extra_cost + switch_cost < 0)
        swapped_before_swapped.append(extra_cost <= switch_cost)
        cost_if_kept = min(0, extra_cost + switch_cost)
        cost_if_swapped = min(extra_cost, switch_cost)
        extra_cost = cost_if_swapped - cost_if_kept + swap_cost

    # Walks the best path back from its end.
    swapped = extra_cost < 0
    path = [swapped]
    for frame in reversed(range(len(switch_costs))):
        swapped = swapped_before_swapped[frame] if swapped else swapped_before_kept[frame]
        path.append(swapped)
    return np.array(path[::-1])


def swapped_frames(left: np.ndarray, right: np.ndarray, size: float, fps: float) -> np.ndarray:
    """``[T]``: where swapping left and right minimises movement, if most frames are correct.

    Args:
        left: ``[T, J, 2]``, the left arm or leg, with NaN where a joint is missing.
        right: The same for the other side.
        size: The body's size, in the same units.
    """
    crossing = _movement(left, right) + _movement(right, left)
    extra_movement = crossing - _movement(left, left) - _movement(right, right)
    num_joints = 2 * left.shape[1]
    switch_costs = np.nansum(extra_movement, 1) / (num_joints * size)
    return _cheapest_swaps(switch_costs.tolist(), swap_cost=_SWAP_COST / fps)
