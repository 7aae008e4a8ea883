import copy

import pytest
import torch

from benchmarks.dense_sgat import DenseSGATNet
from meshgraph.models import SGATNet
from tests.reference import assert_all_close, randomize, with_gradients


@pytest.mark.parametrize(("gate", "count"), [(True, 184_836), (False, 163_858)])
def test_published_sizes(gate, count):
    net = SGATNet("h36m16", gate=gate)
    assert sum(parameter.numel() for parameter in net.parameters()) == count


@pytest.mark.parametrize("training", [True, False])
def test_equals_the_dense_network(training):
    net = randomize(SGATNet("h36m16", channels=40)).double().train(training)
    dense = DenseSGATNet(copy.deepcopy(net), "bmm")
    x = torch.randn(9, 16, 2, dtype=torch.float64, requires_grad=True)

    found = with_gradients(net(x), [x, *net.parameters()])
    expected = with_gradients(dense(x), [x, *dense.parameters()])
    assert_all_close([*found, *net.buffers()], [*expected, *dense.buffers()], torch.float64)
