"""DeFormer's self-attention against PyTorch's dense layer."""

import torch

from meshgraph.nn import BodySparseAttention
from tests.reference import assert_all_close, random_edges, randomize, with_gradients


def as_multihead_attention(layer):
    """PyTorch's layer in float64, with the weights of ``layer``."""
    projections = (layer.lin_query, layer.lin_key, layer.lin_value)
    dense = torch.nn.MultiheadAttention(layer.channels, layer.heads, batch_first=True).double()
    dense.load_state_dict(
        {
            "in_proj_weight": torch.cat([lin.weight for lin in projections]),
            "in_proj_bias": torch.cat([lin.bias for lin in projections]),
            "out_proj.weight": layer.lin_out.weight,
            "out_proj.bias": layer.lin_out.bias,
        }
    )
    return dense


def test_body_attention_is_masked_multihead_attention(body):
    graph = body.coarsen(431).attention_graph()
    nodes = graph.num_nodes
    layer = randomize(BodySparseAttention(32, heads=4))
    x = torch.randn(2, nodes, 32, requires_grad=True)
    pos = torch.randn(nodes, 32, requires_grad=True)
    found = with_gradients(layer(x, graph.edge_index, pos), [x, pos])

    source, target = graph.edge_index
    blocked = torch.ones(nodes, nodes, dtype=torch.bool)
    blocked[target, source] = False
    query = key = (x + pos).double()
    dense_out, _ = as_multihead_attention(layer)(query, key, x.double(), attn_mask=blocked)
    assert_all_close(found, with_gradients(dense_out, [x, pos]))


def test_dropout_only_in_training():
    layer = BodySparseAttention(8, heads=1, dropout=0.5)
    x = torch.randn(9, 8)
    edges = random_edges(9, 9, 40)
    assert not torch.equal(layer(x, edges), layer(x, edges))
    layer.eval()
    assert torch.equal(layer(x, edges), layer(x, edges))
