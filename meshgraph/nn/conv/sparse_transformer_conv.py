"""PyG's graph transformer layer on the fused kernel."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear, MessagePassing, TransformerConv
from torch_geometric.typing import OptTensor

from meshgraph.nn.fusion.bypass import may_bypass, needs_messages
from meshgraph.nn.fusion.projection import project
from meshgraph.nn.message_passing.attention_messages import propagate_attention, weighted_message
from meshgraph.nn.message_passing.edges import Graph, read_edges, with_weights
from meshgraph.ops import sparse_attention
from meshgraph.ops.linear import linear
from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.runtime.modes import is_untraced


def _per_head(x: Tensor, matrix: Tensor) -> Tensor:
    """A block-diagonal ``matrix`` on ``[..., H, C]``. One wide product beats ``H`` thin ones."""
    return linear(x.flatten(-2), matrix).unflatten(-1, (x.shape[-2], -1))


class SparseTransformerConv(TransformerConv):
    r"""``torch_geometric.nn.TransformerConv``, fused: the same arguments, state dict and results.

    .. math::
        x'_i = W_1 x_i + \sum_{j \to i} \alpha_{ij} (W_2 x_j + W_6 e_{ij}), \quad
        \alpha_{ij} = \operatorname{softmax}_j
        \frac{(W_3 x_i)^\top (W_4 x_j + W_6 e_{ij})}{\sqrt{C}}

    Unlike its namesake it also takes a batch over one graph, and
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

    # Not the version that PyG generates for the parent, whose messages have other arguments.
    propagate = MessagePassing.propagate

    # propagate_type: (value: Tensor, alpha: Tensor, edge_value: OptTensor)
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Graph,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        edges, values = read_edges(edge_index, x_target.device, self.flow)
        if edge_attr is None and values is not None and values.dim() > 1:
            edge_attr = values
        heads = (self.heads, self.out_channels)
        query = project(self.lin_query, x_target).unflatten(-1, heads)
        key = project(self.lin_key, x_source).unflatten(-1, heads)
        value = project(self.lin_value, x_source).unflatten(-1, heads)
        dropout = self.dropout if self.training else 0.0

        if (
            edge_attr is None
            and self.lin_edge is None
            and not (return_attention_weights or needs_messages(self))
        ):
            out = sparse_attention(query, key, value, edges, dropout_p=dropout)
        else:
            out, weights = self._attend(query, key, value, edges, edge_attr, dropout)

        out = out.flatten(-2) if self.concat else out.mean(-2)
        if self.root_weight:
            root = project(self.lin_skip, x_target)
            if self.lin_beta is None:
                out = out + root
            else:
                beta = self.lin_beta(
                    torch.cat([out, root.expand_as(out), out - root], -1)
                ).sigmoid()
                out = beta * root + (1 - beta) * out
        return (out, with_weights(edge_index, weights)) if return_attention_weights else out

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        edges: Tensor,
        edge_attr: OptTensor,
        dropout: float,
    ) -> tuple[Tensor, Tensor]:
        """The result and the weights, with edge features and for explainers."""
        num_targets = query.shape[-3]
        if self.lin_edge is not None and edge_attr is None:
            raise ValueError("the layer was built with edge_dim, so it needs edge_attr")
        if edge_attr is not None and (edge_attr.dim() < 2 or edge_attr.shape[-2] != edges.shape[1]):
            raise ValueError(
                f"edge_attr must have shape [..., {edges.shape[1]}, D], got {list(edge_attr.shape)}"
            )
        if is_untraced():  # report a bad index before anything gathers by it
            find_pattern(edges, key.shape[-3], num_targets)
        target, observed = edges[1], needs_messages(self)
        features, basis = self._edge_terms(edge_attr, observed)
        bias = None
        if features is not None and self.lin_edge is not None:
            probe = query if basis is None else _per_head(query, basis.T)
            bias = (probe.index_select(-3, target) * features).sum(-1) * self.out_channels**-0.5
        out, weights, applied = sparse_attention(
            query, key, value, edges, bias=bias, dropout_p=dropout, return_weights=True
        )
        if observed:
            out = propagate_attention(self, edges, value, applied, num_targets, features)
        elif features is not None:
            terms = applied.unsqueeze(-1) * features
            total = terms.new_zeros((*out.shape[:-1], terms.shape[-1])).index_add(-3, target, terms)
            out = out + (total if basis is None else _per_head(total, basis))
        return out, weights

    def _edge_terms(self, edge_attr: OptTensor, observed: bool) -> tuple[OptTensor, OptTensor]:
        """Each edge's features for each head, and the projection that they still lack, if any.

        Narrow features stay unprojected. Since q . (W e) = (W^T q) . e, the projection can be
        applied to nodes instead, and nothing of size edges x channels is made.
        """
        if edge_attr is None or self.lin_edge is None:  # without edge_dim, PyG adds them as given
            return None if edge_attr is None else edge_attr.unsqueeze(-2), None
        narrow = edge_attr.shape[-1] == self.edge_dim and self.edge_dim < self.out_channels
        if narrow and not observed and may_bypass(self.lin_edge, Linear):
            return edge_attr.unsqueeze(-2), torch.block_diag(
                *self.lin_edge.weight.chunk(self.heads)
            )
        return project(self.lin_edge, edge_attr).unflatten(
            -1, (self.heads, self.out_channels)
        ), None

    def message(self, value_j: Tensor, alpha: Tensor, edge_value: OptTensor) -> Tensor:
        return weighted_message(value_j, alpha, edge_value)
