"""Softmax over each target's edges."""

import torch
from torch import Tensor


def edge_softmax(scores: Tensor, target: Tensor, num_targets: int) -> Tensor:
    """Normalises ``scores`` ``[..., E, H]`` over the edges that share a ``target`` ``[E]``.

    Unlike PyG's softmax, a target whose scores are all ``-inf`` gets zeros, not NaN.
    """
    shape = (*scores.shape[:-2], num_targets, scores.shape[-1])
    target_of_score = target.view(-1, 1).expand_as(scores)
    max_score = scores.new_full(shape, torch.finfo(scores.dtype).min)
    max_score = max_score.scatter_reduce(-2, target_of_score, scores.detach(), "amax")

    exp_scores = (scores - max_score.index_select(-2, target)).exp()
    total = scores.new_zeros(shape).index_add(-2, target, exp_scores)
    divisor = torch.where(total == 0, 1, total)
    return exp_scores / divisor.index_select(-2, target)
