"""PyG's graph attention layer on the fused kernel."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GATConv, Linear, MessagePassing
from torch_geometric.typing import OptTensor, Size

from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.nn.fusion.projection import project
from meshgraph.nn.message_passing.edges import Graph
from meshgraph.nn.message_passing.gat_steps import finish, needs_parent, prepare_edges, run_parent
from meshgraph.ops.attention import attend
from meshgraph.ops.attention.scores import GAT


class SparseGATConv(GATConv):
    r"""``torch_geometric.nn.GATConv``, fused: the same arguments, state dict and results.

    .. math::
        x'_i = \sum_{j \to i} \alpha_{ij} W_s x_j, \quad \alpha_{ij} = \operatorname{softmax}_j
        \operatorname{LeakyReLU}(a_s^\top W_s x_j + a_t^\top W_t x_i + a_e^\top W_e e_{ij})

    Unlike its namesake it also takes a batch over one graph. Hooks and explainers that need each
    edge's message get PyG's own code.

    Shapes:
        - **input:** ``x`` ``[..., N, F]`` or a pair of them, the graph, and ``edge_attr``
          ``[..., E, D]``.
        - **output:** ``[..., N, H * C]``, or ``[..., N, C]`` without ``concat``. On request also
          ``(edge_index, alpha)``: the edges given, any added self-loops, and ``[..., E, H]``.

    Example:
        >>> SparseGATConv(8, 4, heads=2)(torch.randn(5, 3, 8), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([5, 3, 8])
    """

    # Not the versions that PyG generates for the parent, which an explainer could not switch off.
    propagate, edge_updater = MessagePassing.propagate, MessagePassing.edge_updater

    def _edge_bias(self, edge_attr: Tensor) -> Tensor:
        heads = (self.heads, self.out_channels)
        if may_bypass(self.lin_edge, Linear):  # a . (W e) = (W^T a) . e needs no edges x channels
            return edge_attr @ torch.einsum(
                "hc,hcd->dh", self.att_edge[0], self.lin_edge.weight.unflatten(0, heads)
            )
        return (self.lin_edge(edge_attr).unflatten(-1, heads) * self.att_edge).sum(-1)

    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    def forward(
        self,
        x: Tensor | tuple[Tensor, OptTensor],
        edge_index: Graph,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        if needs_parent(self, edge_index, return_attention_weights):
            return run_parent(
                super().forward,
                x,
                edge_index,
                edge_attr,
                size=size,
                return_attention_weights=return_attention_weights,
            )
        heads, single = (self.heads, self.out_channels), self.lin
        value = project(self.lin_src if single is None else single, x_source).unflatten(-1, heads)
        if x_target is None:
            count = value.shape[-3] if size is None or size[1] is None else size[1]
            query = value.new_zeros(heads).expand(count, -1, -1)
        elif x_target is x_source and single is not None:
            query = value
        else:
            query = project(self.lin_dst if single is None else single, x_target).unflatten(
                -1, heads
            )
        counts = (value.shape[-3], query.shape[-3])
        if size is not None and any(
            n not in (None, found) for n, found in zip(size, counts, strict=True)
        ):
            raise ValueError(f"size is {tuple(size)}, but there are {counts} nodes")
        features = None if self.lin_edge is None else edge_attr
        edges, features = prepare_edges(
            self, edge_index, features, value, query.shape[-3], min(counts)
        )
        bias = None if features is None or self.lin_edge is None else self._edge_bias(features)
        result = attend(
            query, value, value, edges, self.negative_slope, bias, self.dropout * self.training,
            "auto", bool(return_attention_weights), GAT, torch.cat([self.att_dst, self.att_src]),
        )  # fmt: skip
        return finish(self, result, x_target, edges)
