import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.nn import SemanticGraphConv
from tests.reference import (
    assert_all_close,
    dense_semantic_conv,
    random_edges,
    randomize,
    with_gradients,
)

CHAIN = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])


def test_three_joint_chain_by_hand():
    conv = SemanticGraphConv(1, 1, CHAIN)
    assert conv.edge_index.T.tolist() == [[0, 0], [1, 0], [0, 1], [1, 1], [2, 1], [1, 2], [2, 2]]
    with torch.no_grad():
        conv.weight.copy_(torch.tensor([[[2.0], [10.0]]]))
        conv.logits.copy_(torch.tensor([[math.log(n)] for n in (3, 1, 1, 2, 1, 1, 1)]))
        conv.bias.fill_(0.5)

    out = conv(torch.tensor([[1.0], [2.0], [4.0]]))
    weighted_sums = [
        3 / 4 * 2 + 1 / 4 * 20,
        1 / 4 * 10 + 1 / 2 * 4 + 1 / 4 * 40,
        1 / 2 * 20 + 1 / 2 * 8,
    ]
    torch.testing.assert_close(out[:, 0], torch.tensor(weighted_sums) + 0.5)


@given(
    nodes=st.integers(1, 70),
    channels=st.sampled_from([1, 3, 16, 64, 70, 130]),
    batch=st.sampled_from([(), (0,), (3,), (19,)]),
    channelwise=st.booleans(),
    bias=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_dense_formula(nodes, channels, batch, channelwise, bias, dtype):
    torch.manual_seed(nodes)
    edges = random_edges(nodes, nodes, 4 * nodes)
    conv = SemanticGraphConv(5, channels, edges, channelwise, bias, num_nodes=nodes).to(dtype)
    randomize(conv)
    torch.nn.init.normal_(conv.logits)
    x = torch.randn(*batch, nodes, 5, dtype=dtype, requires_grad=True)

    leaves = [x, *conv.parameters()]
    found = with_gradients(conv(x), leaves)
    expected = with_gradients(dense_semantic_conv(conv, x), leaves)
    assert_all_close(found, expected, dtype)


def test_weights_belong_to_edges():
    conv = randomize(SemanticGraphConv(2, 4, CHAIN))
    x = torch.randn(3, 2)

    reordered_with_a_loop = torch.cat([CHAIN.flip(1), torch.tensor([[1], [1]])], 1)
    same_graph = SemanticGraphConv(2, 4, reordered_with_a_loop)
    same_graph.load_state_dict(conv.state_dict())
    assert torch.equal(same_graph(x), conv(x))

    other_graph = SemanticGraphConv(2, 4, torch.tensor([[0, 2, 1, 2], [2, 0, 2, 1]]))
    with pytest.raises(ValueError, match="another graph"):
        other_graph.load_state_dict(conv.state_dict())


def test_left_out_and_repeated_edges():
    conv = randomize(SemanticGraphConv(2, 4, CHAIN))
    x = torch.randn(3, 2)
    out = conv(x, torch.tensor([[0, 0, 1, 1, 1], [1, 1, 0, 2, 1]]))  # 0 -> 1 twice, and no 2 -> 1

    edges = conv.edge_index.T.tolist()
    with torch.no_grad():
        conv.logits[edges.index([0, 1])] += math.log(2)
        conv.logits[edges.index([2, 1])] = -torch.inf
    assert_all_close([out], [dense_semantic_conv(conv, x)])


@pytest.mark.parametrize(("nodes", "edge"), [(3, [0, 2]), (6, [0, 4]), (6, [3, 5])])
def test_an_unknown_edge_is_an_error(nodes, edge):
    with pytest.raises(ValueError, match=f"unknown edge {edge[0]} -> {edge[1]}"):
        SemanticGraphConv(2, 4, CHAIN)(torch.zeros(nodes, 2), torch.tensor(edge).view(2, 1))


@pytest.mark.parametrize("shape", [(4, 2), (3, 3), (2,)])
def test_a_wrong_shape_is_an_error(shape):
    with pytest.raises(ValueError, match=r"\[\.\.\., 3, 2\]"):
        SemanticGraphConv(2, 4, CHAIN)(torch.zeros(shape))


def test_lazy_width():
    lazy = SemanticGraphConv(-1, 4, CHAIN)
    loaded = SemanticGraphConv(-1, 4, CHAIN)
    loaded.load_state_dict(lazy.state_dict())  # while neither has a weight

    x = torch.randn(3, 7)
    out = lazy(x)
    loaded.load_state_dict(lazy.state_dict())
    assert out.any()
    assert torch.equal(loaded(x), out)


def test_a_whole_mesh_needs_no_dense_matrix(body):
    mesh = body.mesh()
    conv = randomize(SemanticGraphConv(3, 8, mesh.edge_index))
    saved_sizes = []

    def record_size(tensor):
        saved_sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        found = with_gradients(conv(mesh.pos), conv.parameters())
    assert max(saved_sizes) <= conv.logits.numel()

    conv.register_message_forward_hook(lambda *_: None)  # makes PyG gather and scatter
    assert_all_close(found, with_gradients(conv(mesh.pos), conv.parameters()))
