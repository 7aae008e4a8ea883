"""Scores joints that were lifted from the filmed walk."""

import torch

from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.training.metrics import pa_mpjpe
from tests.motions import H36M, walk

LIMBS = [H36M.index(name) for name in LIMB_JOINTS]


def limb_error(joints):
    """Millimetres from the true walk. The alignment has no reflection, so left must stay left."""
    joints = torch.as_tensor(joints).double()
    return 1e3 * pa_mpjpe(joints[:, LIMBS], walk()[:, LIMBS]).mean()
