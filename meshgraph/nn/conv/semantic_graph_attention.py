"""The gate that turns a semantic graph convolution into SGAT."""

from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from meshgraph.nn.conv.semantic_graph_conv import SemanticGraphConv
from meshgraph.nn.message_passing.edges import Graph


class SemanticGraphAttention(MessagePassing):
    r"""Semantic graph attention, equations 11 to 13 of Schirmer et al.: squeeze and excitation in
    which both steps are semantic graph convolutions, so each node has gates of its own.

    .. math::
        x' = x \odot \operatorname{sigmoid}(\mathrm{SGC}_2(\operatorname{PReLU}(\mathrm{SGC}_1(x))))

    Like :class:`SemanticGraphConv`, it is tied to the graph that it is built with.

    Args:
        channels: The width of the input and the output.
        edge_index: The graph.
        reduction: How many times narrower the hidden layer is.
        **kwargs: For both :class:`SemanticGraphConv` layers.

    Shapes:
        - **input:** ``[..., N, channels]``, and optionally edges.
        - **output:** ``[..., N, channels]``. On request also ``(edge_index, alpha)``, the edge
          weights of the second convolution; :meth:`gate` gives the gates.

    Example:
        >>> import torch
        >>> layer = SemanticGraphAttention(32, torch.tensor([[0, 1], [1, 0]]))
        >>> layer(torch.randn(5, 2, 32)).shape
        torch.Size([5, 2, 32])
    """

    def __init__(
        self, channels: int, edge_index: Graph, reduction: int = 16, **kwargs: Any
    ) -> None:
        super().__init__(aggr=None)
        if min(channels, reduction) < 1:
            raise ValueError(
                f"channels and reduction must be positive, got {channels} and {reduction}"
            )
        self.channels = channels
        self.reduction = reduction

        hidden = max(1, channels // reduction)
        self.squeeze = SemanticGraphConv(channels, hidden, edge_index, **kwargs)
        self.activation = nn.PReLU()
        self.excite = SemanticGraphConv(hidden, channels, edge_index, **kwargs)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for module in (self.squeeze, self.activation, self.excite):
            module.reset_parameters()

    def gate(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        """The factor between 0 and 1 on each feature, shaped like ``x``."""
        hidden = self.activation(self.squeeze(x, edge_index))
        return self.excite(hidden, edge_index).sigmoid()

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        if not return_attention_weights:
            return x * self.gate(x, edge_index)
        hidden = self.activation(self.squeeze(x, edge_index))
        logits, weights = self.excite(hidden, edge_index, return_attention_weights=True)
        return x * logits.sigmoid(), weights

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, reduction={self.reduction})"
