import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.nn import SemanticGraphAttention, SemanticGraphConv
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
    expected = [3 / 4 * 2 + 1 / 4 * 20, 1 / 4 * 10 + 1 / 2 * 4 + 1 / 4 * 40, 1 / 2 * 20 + 1 / 2 * 8]
    torch.testing.assert_close(
        conv(torch.tensor([[1.0], [2.0], [4.0]]))[:, 0], torch.tensor(expected) + 0.5
    )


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
    conv = SemanticGraphConv(
        5, channels, random_edges(nodes, nodes, 4 * nodes), channelwise, bias, nodes
    ).to(dtype)
    torch.nn.init.normal_(randomize(conv).logits)
    x = torch.randn(*batch, nodes, 5, dtype=dtype, requires_grad=True)
    leaves = [x, *conv.parameters()]
    assert_all_close(
        with_gradients(conv(x), leaves), with_gradients(dense_semantic_conv(conv, x), leaves), dtype
    )


def test_gate_follows_its_equations():
    layer, x = (
        randomize(SemanticGraphAttention(32, CHAIN)),
        torch.randn(4, 3, 32, requires_grad=True),
    )
    hidden = dense_semantic_conv(layer.squeeze, x)
    assert hidden.shape[-1] == 2
    expected = (
        x
        * dense_semantic_conv(
            layer.excite, torch.where(hidden > 0, hidden, layer.activation.weight * hidden)
        ).sigmoid()
    )
    leaves = [x, *layer.parameters()]
    assert_all_close(with_gradients(layer(x), leaves), with_gradients(expected, leaves))


def test_weights_belong_to_edges():
    conv, x = randomize(SemanticGraphConv(2, 4, CHAIN)), torch.randn(3, 2)
    other = SemanticGraphConv(2, 4, torch.cat([CHAIN.flip(1), torch.tensor([[1], [1]])], 1))
    other.load_state_dict(conv.state_dict())
    assert torch.equal(other(x), conv(x))
    with pytest.raises(ValueError, match="another graph"):
        SemanticGraphConv(2, 4, torch.tensor([[0, 2, 1, 2], [2, 0, 2, 1]])).load_state_dict(
            conv.state_dict()
        )


def test_left_out_and_repeated_edges():
    conv, x = randomize(SemanticGraphConv(2, 4, CHAIN)), torch.randn(3, 2)
    out = conv(x, torch.tensor([[0, 0, 1, 1, 1], [1, 1, 0, 2, 1]]))  # 0 -> 1 twice, and no 2 -> 1
    with torch.no_grad():
        conv.logits[2] += math.log(2)
        conv.logits[4] = -torch.inf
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
    lazy, loaded, x = (
        SemanticGraphConv(-1, 4, CHAIN),
        SemanticGraphConv(-1, 4, CHAIN),
        torch.randn(3, 7),
    )
    loaded.load_state_dict(lazy.state_dict())
    out = lazy(x)
    loaded.load_state_dict(lazy.state_dict())
    assert out.any() and torch.equal(loaded(x), out)


def test_a_whole_mesh_needs_no_dense_matrix(body):
    mesh, saved = body.mesh(), []
    conv = randomize(SemanticGraphConv(3, 8, mesh.edge_index))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    ):
        found = with_gradients(conv(mesh.pos), conv.parameters())
    assert max(saved) <= conv.logits.numel()
    conv.register_message_forward_hook(lambda *_: None)  # PyG's own gather and scatter
    assert_all_close(found, with_gradients(conv(mesh.pos), conv.parameters()))
