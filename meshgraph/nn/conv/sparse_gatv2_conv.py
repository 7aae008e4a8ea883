"""PyG's GATv2 layer on the fused kernel."""

from typing import Any

from torch import Tensor
from torch_geometric.nn import GATv2Conv, MessagePassing
from torch_geometric.typing import OptTensor

from meshgraph.nn.fusion.projection import project
from meshgraph.nn.message_passing.edges import Graph
from meshgraph.nn.message_passing.gat_steps import finish, needs_parent, prepare_edges, run_parent
from meshgraph.ops.attention import attend
from meshgraph.ops.attention.scores import GAT_V2


class SparseGATv2Conv(GATv2Conv):
    r"""``torch_geometric.nn.GATv2Conv``, fused: the same arguments, state dict and results.

    .. math::
        x'_i = \sum_{j \to i} \alpha_{ij} W_s x_j, \quad \alpha_{ij} = \operatorname{softmax}_j
        a^\top \operatorname{LeakyReLU}(W_s x_j + W_t x_i + W_e e_{ij})

    Shapes and fallbacks are those of :class:`SparseGATConv`. Edge features lie inside the
    rectifier here, so their projection ``[E, H * C]`` is kept for the backward pass.

    Example:
        >>> import torch
        >>> SparseGATv2Conv(8, 4, heads=2)(torch.randn(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 8])
    """

    propagate, edge_updater = MessagePassing.propagate, MessagePassing.edge_updater

    # propagate_type: (x: PairTensor, alpha: Tensor)
    # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Graph,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        if x_target is None:
            raise ValueError("GATv2 scores both ends of an edge, so it needs the targets' features")
        if needs_parent(self, edge_index, return_attention_weights):
            return run_parent(
                super().forward,
                x,
                edge_index,
                edge_attr,
                return_attention_weights=return_attention_weights,
            )
        heads = (self.heads, self.out_channels)
        query = value = project(self.lin_l, x_source).unflatten(-1, heads)
        if x_target is not x_source or not self.share_weights:
            query = project(self.lin_r, x_target).unflatten(-1, heads)
        loops = min(value.shape[-3], query.shape[-3])
        edges, features = prepare_edges(self, edge_index, edge_attr, value, query.shape[-3], loops)
        if features is not None:
            if self.lin_edge is None:
                raise ValueError("the layer was built without edge_dim, so it takes no edge_attr")
            features = project(self.lin_edge, features).unflatten(-1, heads)
        result = attend(
            query, value, value, edges, self.negative_slope, None, self.dropout * self.training,
            "auto", bool(return_attention_weights), GAT_V2, self.att, features,
        )  # fmt: skip
        return finish(self, result, x_target, edges)
