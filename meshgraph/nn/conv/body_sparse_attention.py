"""DeFormer's self-attention over a body's joints and vertices."""

from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.typing import OptTensor

from meshgraph.nn.fusion.bypass import needs_messages
from meshgraph.nn.fusion.projection import project
from meshgraph.nn.message_passing.attention_messages import propagate_attention, weighted_message
from meshgraph.nn.message_passing.edges import Graph, LayerOutput, read_edges, with_weights
from meshgraph.ops import sparse_attention


def _linear(channels: int, bias: bool) -> Linear:
    return Linear(channels, channels, bias, weight_initializer="glorot", bias_initializer="zeros")


class BodySparseAttention(MessagePassing):
    r"""Body sparse self-attention from "Deformable Mesh Transformer for 3D Human Mesh Recovery"
    (Yoshiyasu, CVPR 2023): multi-head attention along the edges of ``Body.attention_graph()``.

    .. math::
        x'_i = W_o \Big\Vert_h \sum_{j \to i} \operatorname{softmax}_j
        \frac{W_q^h (x_i + p_i) \cdot W_k^h (x_j + p_j)}{\sqrt{C / H}} \, W_v^h x_j

    Position embeddings :math:`p` join the queries and keys, and not the values. The residual and
    the norm are left to the caller, as in ``torch.nn.MultiheadAttention``.

    Args:
        channels: The width ``C`` of the input and the output.
        heads: The number of heads ``H``, which divides ``C``.
        dropout: The chance that an attention weight is dropped in training.
        bias: Whether the four projections have biases.
        backend: Passed to :func:`meshgraph.ops.sparse_attention`.
        **kwargs: For ``MessagePassing``.

    Shapes:
        - **input:** ``x`` ``[..., N, C]``, the graph, and ``pos``, which broadcasts to ``x``. For a
          bipartite graph, ``x`` and ``pos`` are pairs of sources and targets.
        - **output:** ``[..., N, C]``. On request also ``(edge_index, alpha)``, with ``alpha``
          ``[..., E, H]`` in the order of the edges given.

    Example:
        >>> import torch
        >>> layer = BodySparseAttention(16, heads=4)
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
        >>> layer(torch.randn(2, 3, 16), edge_index, pos=torch.randn(3, 16)).shape
        torch.Size([2, 3, 16])
    """

    def __init__(
        self,
        channels: int,
        heads: int = 8,
        dropout: float = 0.0,
        bias: bool = True,
        backend: str = "auto",
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(node_dim=0, **kwargs)
        if min(channels, heads) < 1 or channels % heads:
            raise ValueError(
                f"channels must be a positive multiple of heads, got {channels} and {heads}"
            )
        self.channels = channels
        self.heads = heads
        self.dropout = dropout
        self.backend = backend

        self.lin_query = _linear(channels, bias)
        self.lin_key = _linear(channels, bias)
        self.lin_value = _linear(channels, bias)
        self.lin_out = _linear(channels, bias)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for lin in (self.lin_query, self.lin_key, self.lin_value, self.lin_out):
            lin.reset_parameters()

    def _project_to_heads(self, lin: nn.Module, x: Tensor) -> Tensor:
        if x.shape[-1] != self.channels:
            raise ValueError(
                f"expected features of shape [..., N, {self.channels}], got {list(x.shape)}"
            )
        return project(lin, x).unflatten(-1, (self.heads, self.channels // self.heads))

    # propagate_type: (value: Tensor, alpha: Tensor, edge_value: OptTensor)
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Graph,
        pos: Tensor | tuple[Tensor, Tensor] | None = None,
        return_attention_weights: bool | None = None,
    ) -> LayerOutput:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        pos_source, pos_target = (pos, pos) if pos is None or isinstance(pos, Tensor) else pos
        key_input = x_source if pos_source is None else x_source + pos_source
        if x_source is x_target and pos_source is pos_target:
            query_input = key_input
        else:
            query_input = x_target if pos_target is None else x_target + pos_target

        query = self._project_to_heads(self.lin_query, query_input)
        key = self._project_to_heads(self.lin_key, key_input)
        value = self._project_to_heads(self.lin_value, x_source)
        edges = read_edges(edge_index, x_target.device, self.flow).index

        dropout_p = self.dropout if self.training else 0.0
        unfused = needs_messages(self)
        if return_attention_weights or unfused:
            out, weights, weights_after_dropout = sparse_attention(
                query,
                key,
                value,
                edges,
                dropout_p=dropout_p,
                backend=self.backend,
                return_weights=True,
            )
            if unfused:
                num_targets = query.shape[-3]
                out = propagate_attention(self, edges, value, weights_after_dropout, num_targets)
        else:
            out = sparse_attention(
                query, key, value, edges, dropout_p=dropout_p, backend=self.backend
            )

        out = project(self.lin_out, out.flatten(-2))
        return (out, with_weights(edge_index, weights)) if return_attention_weights else out

    def message(self, value_j: Tensor, alpha: Tensor, edge_value: OptTensor) -> Tensor:
        return weighted_message(value_j, alpha, edge_value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, heads={self.heads})"
