from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

from meshgraph.nn.fusion.module_snapshot import ModuleSnapshot


def network():
    layers = nn.Sequential(nn.Linear(2, 2, bias=False), nn.PReLU(), nn.Identity())
    layers[0].array = np.zeros(2)
    layers[2].tensor = torch.zeros(1)
    return nn.Sequential(OrderedDict(layers=layers)).eval()


def move_first_layer_to_the_end(layers):
    first = layers[0]
    delattr(layers, "0")
    layers.add_module("0", first)


EDITS = {
    "attribute": lambda layers: setattr(layers[0], "in_features", 3),
    "new attribute": lambda layers: setattr(layers[1], "forward", abs),
    "class": lambda layers: setattr(layers[2], "__class__", nn.Tanh),
    "mode": lambda layers: layers[1].train(),
    "hook": lambda layers: layers[1].register_full_backward_hook(print),
    "bias": lambda layers: setattr(layers[0], "bias", nn.Parameter(torch.zeros(2))),
    "equal parameter": lambda layers: setattr(layers[1], "weight", nn.PReLU().weight),
    "equal tensor": lambda layers: setattr(layers[2], "tensor", torch.zeros(1)),
    "array": lambda layers: setattr(layers[0], "array", np.ones(2)),
    "removed child": lambda layers: layers.pop(1),
    "order of children": move_first_layer_to_the_end,
}


@pytest.mark.parametrize("name", EDITS)
def test_notices(name):
    net = network()
    snapshot = ModuleSnapshot(net)
    EDITS[name](net.layers)
    assert not snapshot.is_current(net)


def test_notices_a_new_child_of_the_root():
    net = network()
    snapshot = ModuleSnapshot(net)
    net.layers = network().layers
    assert not snapshot.is_current(net)


def test_outlasts_training():
    net = network()
    snapshot = ModuleSnapshot(net)
    net.train()(torch.randn(3, 2)).sum().backward()
    torch.optim.SGD(net.parameters()).step()
    assert snapshot.is_current(net.eval())
