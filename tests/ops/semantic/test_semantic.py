"""The semantic graph convolution as a registered op. The layer's tests judge its values."""

import pytest
import torch
from torch.library import opcheck

from meshgraph.ops.linear import cpu as linear_cpu
from meshgraph.ops.semantic import semantic_conv
from meshgraph.ops.semantic.edge_lookup import EdgeLookup, edge_positions
from meshgraph.ops.semantic.gradient import SemanticInputs
from tests.reference import random_edges


def random_inputs(dtype=torch.float32):
    def leaf(*shape):
        return torch.randn(shape, dtype=dtype, requires_grad=True)

    return SemanticInputs(
        x=leaf(2, 4, 3),
        weight=leaf(3, 2, 5),
        logits=leaf(9, 5),
        bias=leaf(5),
        edge_index=random_edges(4, 4, 9),
    )


@pytest.mark.parametrize("own_kernel", [True, False], ids=["own kernel", "torch.mm"])
def test_opcheck(own_kernel, monkeypatch):
    monkeypatch.setattr(linear_cpu, "_BEATS_MKL", own_kernel)
    opcheck(torch.ops.meshgraph.semantic_conv, tuple(random_inputs()))


def test_second_derivatives():
    assert torch.autograd.gradgradcheck(semantic_conv, random_inputs(torch.float64), fast_mode=True)


def test_edge_positions():
    known_edges = torch.tensor([[0, 1, 0, 1], [0, 0, 1, 1]])
    lookup = EdgeLookup(torch.tensor([[0, 3], [1, 2]]), known_edges, num_nodes=2, total_nodes=4)
    assert edge_positions(lookup).tolist() == [2, 1]
    opcheck(torch.ops.meshgraph.edge_positions, tuple(lookup))
