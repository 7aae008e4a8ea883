"""PyG's graph transformer layer on the fused kernel."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear, MessagePassing, TransformerConv
from torch_geometric.typing import OptTensor

from meshgraph.nn.fusion.bypass import may_bypass, needs_messages
from meshgraph.nn.fusion.projection import project, project_to_heads
from meshgraph.nn.message_passing.attention_messages import propagate_attention, weighted_message
from meshgraph.nn.message_passing.edges import (
    Graph,
    LayerOutput,
    check_edge_attr,
    read_edges,
    stored_edge_attr,
    with_weights,
)
from meshgraph.ops import sparse_attention
from meshgraph.ops.linear import linear
from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.runtime.modes import is_untraced


def _linear_per_head(x: Tensor, matrix: Tensor) -> Tensor:
    """Applies a block-diagonal ``matrix``, one block for each head, to ``[..., H, C]``.

    One wide matrix product is faster than ``H`` thin ones.
    """
    return linear(x.flatten(-2), matrix).unflatten(-1, (x.shape[-2], -1))


class SparseTransformerConv(TransformerConv):
    r"""``torch_geometric.nn.TransformerConv``, fused: the same arguments, state dict and results.

    .. math::
        x'_i = W_1 x_i + \sum_{j \to i} \alpha_{ij} (W_2 x_j + W_6 e_{ij}), \quad
        \alpha_{ij} = \operatorname{softmax}_j
        \frac{(W_3 x_i)^\top (W_4 x_j + W_6 e_{ij})}{\sqrt{C}}

    Unlike ``TransformerConv`` it also takes a batch of features on one graph, and
    ``return_attention_weights=False`` gives a tensor.

    Shapes:
        - **input:** ``x`` ``[..., N, F]`` or a pair of them, the graph, and ``edge_attr``
          ``[..., E, D]``.
        - **output:** ``[..., N, H * C]``, or ``[..., N, C]`` without ``concat``. On request also
          ``(edge_index, alpha)``, with ``alpha`` ``[..., E, H]`` in the order of the edges given.

    Example:
        >>> conv = SparseTransformerConv(8, 4, heads=2)
        >>> conv(torch.randn(5, 3, 8), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([5, 3, 8])
    """

    # Use the generic method. The one that PyG generates for the parent class passes other arguments
    # to `message`.
    propagate = MessagePassing.propagate

    # propagate_type: (value: Tensor, alpha: Tensor, edge_value: OptTensor)
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Graph,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> LayerOutput:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        edges = read_edges(edge_index, x_target.device, self.flow)
        if edge_attr is None:
            edge_attr = stored_edge_attr(edges)
        if edge_attr is None and self.lin_edge is not None:
            raise ValueError("the layer was built with edge_dim, so it needs edge_attr")

        head_shape = (self.heads, self.out_channels)
        query = project_to_heads(self.lin_query, x_target, head_shape)
        key = project_to_heads(self.lin_key, x_source, head_shape)
        value = project_to_heads(self.lin_value, x_source, head_shape)

        dropout_p = self.dropout if self.training else 0.0
        if edge_attr is not None or return_attention_weights or needs_messages(self):
            out, weights = self._attend_with_weights(
                query, key, value, edges.index, edge_attr, dropout_p
            )
        else:
            out = sparse_attention(query, key, value, edges.index, dropout_p=dropout_p)

        out = out.flatten(-2) if self.concat else out.mean(-2)
        if self.root_weight:
            out = self._add_root(out, x_target)
        return (out, with_weights(edge_index, weights)) if return_attention_weights else out

    def _add_root(self, out: Tensor, x_target: Tensor) -> Tensor:
        """The skip connection: a sum, or with ``beta`` a learned blend."""
        root = project(self.lin_skip, x_target)
        if self.lin_beta is None:
            return out + root
        gate_input = torch.cat([out, root.expand_as(out), out - root], -1)
        beta = self.lin_beta(gate_input).sigmoid()
        return beta * root + (1 - beta) * out

    def _attend_with_weights(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        edge_index: Tensor,
        edge_attr: OptTensor,
        dropout_p: float,
    ) -> tuple[Tensor, Tensor]:
        """Returns the output and the attention weights. Edge features and explainers need both."""
        num_targets = query.shape[-3]
        if edge_attr is not None:
            check_edge_attr(edge_attr, edge_index)
        if is_untraced():  # report a bad index before anything gathers by it
            find_pattern(edge_index, key.shape[-3], num_targets)
        target = edge_index[1]
        unfused = needs_messages(self)
        features, projection = self._edge_features(edge_attr, unfused)

        # The edges' part of the keys enters as a bias on the scores.
        bias = None
        if features is not None and self.lin_edge is not None:
            edge_query = query if projection is None else _linear_per_head(query, projection.T)
            products = edge_query.index_select(-3, target) * features
            bias = products.sum(-1) * self.out_channels**-0.5
        out, weights, weights_after_dropout = sparse_attention(
            query, key, value, edge_index, bias=bias, dropout_p=dropout_p, return_weights=True
        )

        if unfused:
            out = propagate_attention(
                self, edge_index, value, weights_after_dropout, num_targets, features
            )
        elif features is not None:  # the edges' part of the values
            messages = weights_after_dropout.unsqueeze(-1) * features
            sums_shape = (*out.shape[:-1], messages.shape[-1])
            sums = messages.new_zeros(sums_shape).index_add(-3, target, messages)
            out = out + (sums if projection is None else _linear_per_head(sums, projection))
        return out, weights

    def _edge_features(self, edge_attr: OptTensor, unfused: bool) -> tuple[OptTensor, OptTensor]:
        """Each edge's features for each head, and the projection that they still lack, if any.

        Narrow features stay unprojected. Since q . (W e) = (W^T q) . e, the projection can be
        applied to nodes instead, and nothing of size edges x channels is made.
        """
        if edge_attr is None:
            return None, None
        if self.lin_edge is None:  # without edge_dim, PyG adds them to the values as given
            return edge_attr.unsqueeze(-2), None

        is_narrow = edge_attr.shape[-1] == self.edge_dim and self.edge_dim < self.out_channels
        if is_narrow and not unfused and may_bypass(self.lin_edge, Linear):
            features = edge_attr.unsqueeze(-2)
            return features, torch.block_diag(*self.lin_edge.weight.chunk(self.heads))
        head_shape = (self.heads, self.out_channels)
        return project_to_heads(self.lin_edge, edge_attr, head_shape), None

    def message(self, value_j: Tensor, alpha: Tensor, edge_value: OptTensor) -> Tensor:
        return weighted_message(value_j, alpha, edge_value)
