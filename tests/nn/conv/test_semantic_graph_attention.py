import torch

from meshgraph.nn import SemanticGraphAttention
from tests.reference import assert_all_close, dense_semantic_conv, randomize, with_gradients

CHAIN = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])


def test_gate_follows_its_equations():
    layer = randomize(SemanticGraphAttention(32, CHAIN))
    x = torch.randn(4, 3, 32, requires_grad=True)

    squeezed = dense_semantic_conv(layer.squeeze, x)
    assert squeezed.shape[-1] == 2
    hidden = torch.where(squeezed > 0, squeezed, layer.activation.weight * squeezed)
    expected = x * dense_semantic_conv(layer.excite, hidden).sigmoid()

    leaves = [x, *layer.parameters()]
    assert_all_close(with_gradients(layer(x), leaves), with_gradients(expected, leaves))
