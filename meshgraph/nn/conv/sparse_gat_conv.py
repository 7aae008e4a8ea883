"""PyG's graph attention layer on the fused kernel."""

import torch
from torch import Tensor
from torch_geometric.nn import GATConv, Linear, MessagePassing
from torch_geometric.typing import OptTensor, Size

from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.nn.fusion.projection import project_to_heads
from meshgraph.nn.message_passing.edges import Graph, LayerOutput
from meshgraph.nn.message_passing.gat_steps import layer_output, prepare_edges
from meshgraph.nn.message_passing.pyg_fallback import needs_pyg, run_pyg
from meshgraph.ops.attention import GATScore, attend


def _check_size(size: tuple[int | None, int | None], query: Tensor, value: Tensor) -> None:
    counts = (value.shape[-3], query.shape[-3])
    for stated, found in zip(size, counts, strict=True):
        if stated is not None and stated != found:
            raise ValueError(f"size is {tuple(size)}, but there are {counts} nodes")


class SparseGATConv(GATConv):
    r"""``torch_geometric.nn.GATConv``, fused: the same arguments, state dict and results.

    .. math::
        x'_i = \sum_{j \to i} \alpha_{ij} W_s x_j, \quad \alpha_{ij} = \operatorname{softmax}_j
        \operatorname{LeakyReLU}(a_s^\top W_s x_j + a_t^\top W_t x_i + a_e^\top W_e e_{ij})

    Unlike ``GATConv`` it also takes a batch of features on one graph. Hooks and explainers that
    need each edge's message get PyG's own code.

    Shapes:
        - **input:** ``x`` ``[..., N, F]`` or a pair of them, the graph, and ``edge_attr``
          ``[..., E, D]``.
        - **output:** ``[..., N, H * C]``, or ``[..., N, C]`` without ``concat``. On request also
          ``(edge_index, alpha)``: the edges given, any added self-loops, and ``[..., E, H]``.

    Example:
        >>> SparseGATConv(8, 4, heads=2)(torch.randn(5, 3, 8), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([5, 3, 8])
    """

    # Use the generic methods. PyG generates specialised ones for the parent class, and an explainer
    # could not switch those off here.
    propagate = MessagePassing.propagate
    edge_updater = MessagePassing.edge_updater

    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    def forward(
        self,
        x: Tensor | tuple[Tensor, OptTensor],
        edge_index: Graph,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> LayerOutput:
        if needs_pyg(self, edge_index, return_attention_weights):
            forward = super().forward
            return run_pyg(forward, x, edge_index, edge_attr, return_attention_weights, size=size)

        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        query, value = self._project_nodes(x_source, x_target, size)
        if size is not None:
            _check_size(size, query, value)

        uses_edge_attr = self.lin_edge is not None
        edge_attr = edge_attr if uses_edge_attr else None
        edges, edge_attr = prepare_edges(self, edge_index, edge_attr, query, value)
        bias = self._edge_bias(edge_attr) if uses_edge_attr and edge_attr is not None else None

        result = attend(
            query,
            value,  # the values are also the keys
            value,
            edges,
            score=GATScore(self.att_dst, self.att_src, self.negative_slope, bias),
            dropout_p=self.dropout if self.training else 0.0,
            return_weights=bool(return_attention_weights),
        )
        return layer_output(self, result, x_target, edges)

    def _project_nodes(
        self, x_source: Tensor, x_target: OptTensor, size: Size
    ) -> tuple[Tensor, Tensor]:
        """The queries and the values, ``[..., N, H, C]``. The values are also the keys."""
        head_shape = (self.heads, self.out_channels)
        shared_lin = self.lin
        lin_source = self.lin_src if shared_lin is None else shared_lin
        value = project_to_heads(lin_source, x_source, head_shape)

        if x_target is None:  # the targets add nothing to the scores
            num_targets = value.shape[-3] if size is None or size[1] is None else size[1]
            return value.new_zeros(head_shape).expand(num_targets, -1, -1), value
        if x_target is x_source and shared_lin is not None:
            return value, value
        lin_target = self.lin_dst if shared_lin is None else shared_lin
        return project_to_heads(lin_target, x_target, head_shape), value

    def _edge_bias(self, edge_attr: Tensor) -> Tensor:
        """What the edges' features add to the scores, ``[..., E, H]``."""
        head_shape = (self.heads, self.out_channels)
        if may_bypass(self.lin_edge, Linear):
            # a . (W e) = (W^T a) . e, which avoids a tensor of size edges x channels.
            attention_vector = self.att_edge[0]
            weight = self.lin_edge.weight.unflatten(0, head_shape)
            return edge_attr @ torch.einsum("hc,hcd->dh", attention_vector, weight)
        return (self.lin_edge(edge_attr).unflatten(-1, head_shape) * self.att_edge).sum(-1)
