"""Sets an accelerated SGATNet beside the plain one in float64."""

from unittest import mock

import torch

from meshgraph.models import SGATNet
from meshgraph.nn import accelerate
from meshgraph.ops.semantic_program.cpu import PackedSteps
from tests.reference import assert_all_close, randomize


def kernel_calls():
    """A context that gives a mock, which counts the calls of the one kernel."""
    run = PackedSteps.__call__
    return mock.patch.object(PackedSteps, "__call__", autospec=True, side_effect=run)


@torch.no_grad()
def assert_same_inference(fused, plain, x=None, edge_index=None):
    if x is None:
        x = torch.randn(4, 16, 2)
    torch.manual_seed(2)  # for dropout
    found = fused(x, edge_index)
    torch.manual_seed(2)
    expected = plain(x.double(), edge_index)
    assert_all_close([found], [expected])


def small_pair():
    """An accelerated network that has run its kernel, and the plain one, in evaluation mode."""
    plain = SGATNet("h36m16", channels=16, reduction=4, dropout=0.25, output_gain=1)
    plain = randomize(plain).eval()
    fused = accelerate(plain, verbose=False)
    plain.double()
    with kernel_calls() as calls:
        assert_same_inference(fused, plain)
    assert calls.call_count == 1
    return fused, plain
