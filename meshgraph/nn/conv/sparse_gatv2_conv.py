"""PyG's GATv2 layer on the fused kernel."""

from torch import Tensor
from torch_geometric.nn import GATv2Conv, MessagePassing
from torch_geometric.typing import OptTensor

from meshgraph.nn.fusion.projection import project_to_heads
from meshgraph.nn.message_passing.edges import Graph, LayerOutput
from meshgraph.nn.message_passing.gat_steps import layer_output, prepare_edges
from meshgraph.nn.message_passing.pyg_fallback import needs_pyg, run_pyg
from meshgraph.ops.attention import GATv2Score, attend


class SparseGATv2Conv(GATv2Conv):
    r"""``torch_geometric.nn.GATv2Conv``, fused: the same arguments, state dict and results.

    .. math::
        x'_i = \sum_{j \to i} \alpha_{ij} W_s x_j, \quad \alpha_{ij} = \operatorname{softmax}_j
        a^\top \operatorname{LeakyReLU}(W_s x_j + W_t x_i + W_e e_{ij})

    Shapes and fallbacks are those of :class:`SparseGATConv`. Edge features lie inside the
    LeakyReLU here, so their projection ``[E, H * C]`` is kept for the backward pass.

    Example:
        >>> import torch
        >>> SparseGATv2Conv(8, 4, heads=2)(torch.randn(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 8])
    """

    # Use the generic methods. PyG generates specialised ones for the parent class, and an explainer
    # could not switch those off here.
    propagate = MessagePassing.propagate
    edge_updater = MessagePassing.edge_updater

    # propagate_type: (x: PairTensor, alpha: Tensor)
    # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Graph,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> LayerOutput:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        if x_target is None:
            raise ValueError("GATv2 scores both ends of an edge, so it needs the targets' features")
        if needs_pyg(self, edge_index, return_attention_weights):
            return run_pyg(super().forward, x, edge_index, edge_attr, return_attention_weights)

        head_shape = (self.heads, self.out_channels)
        value = project_to_heads(self.lin_l, x_source, head_shape)
        if x_target is x_source and self.share_weights:
            query = value
        else:
            query = project_to_heads(self.lin_r, x_target, head_shape)

        edges, edge_attr = prepare_edges(self, edge_index, edge_attr, query, value)
        edge_features = None
        if edge_attr is not None:
            if self.lin_edge is None:
                raise ValueError("the layer was built without edge_dim, so it takes no edge_attr")
            edge_features = project_to_heads(self.lin_edge, edge_attr, head_shape)

        result = attend(
            query,
            value,  # the values are also the keys
            value,
            edges,
            score=GATv2Score(self.att, self.negative_slope, edge_features),
            dropout_p=self.dropout if self.training else 0.0,
            return_weights=bool(return_attention_weights),
        )
        return layer_output(self, result, x_target, edges)
