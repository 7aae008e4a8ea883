"""The semantic graph convolution."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import coalesce

from meshgraph.nn.fusion.bypass import needs_messages
from meshgraph.nn.message_passing.edges import Graph, read_edges
from meshgraph.ops.pattern import check_edge_range
from meshgraph.ops.pattern.softmax import edge_softmax
from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.memory import accumulator_dtype
from meshgraph.ops.semantic import semantic_conv
from meshgraph.ops.semantic.edge_lookup import EdgeLookup, edge_positions, is_batch_of_known_graph


class SemanticGraphConv(MessagePassing):
    r"""The convolution of "Semantic Graph Convolutional Networks for 3D Human Pose Regression"
    (Zhao et al., CVPR 2019), which is the SGC layer of Schirmer et al.

    .. math::
        x'_i = \alpha_{ii} \odot x_i W_0 + \sum_{j \to i} \alpha_{ij} \odot x_j W_1 + b

    :math:`\alpha_{i\cdot}` is the softmax, over a node's incoming edges and itself, of a learned
    logit for each edge. This is the variant in SemGCN's published code: separate matrices for a
    node and its neighbours, and no normalisation by degree.

    Having weights for each edge ties the layer to one graph. ``forward`` needs no edges, but takes
    those of a ``Batch`` of that graph, in any order, and with some left out. An edge that the layer
    was not built with is an error. Every node has exactly one self-loop, given or not.

    Args:
        in_channels: The width of the input, or -1 to take it from the first call.
        out_channels: The width of the output.
        edge_index: The graph.
        channelwise: Whether each output channel has logits of its own.
        bias: Whether to add :math:`b`.
        num_nodes: Needed only if the last nodes have no edges.
        **kwargs: For ``MessagePassing``.

    Attributes:
        weight: ``[in_channels, 2, out_channels]``; ``weight[:, 0]`` is :math:`W_0`.
        logits: ``[E, out_channels or 1]``, for the columns of ``edge_index``.
        edge_index: The graph with its self-loops, sorted by target and then source.

    Shapes:
        - **input:** ``[..., N, in_channels]``, where a ``Batch`` has a multiple of ``N`` nodes.
        - **output:** ``[..., N, out_channels]``. On request also ``(edge_index, alpha)``, where the
          edges given are followed by a self-loop for each node; if none were given, the layer's
          own.

    Example:
        >>> conv = SemanticGraphConv(2, 8, torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]))
        >>> conv(torch.randn(5, 3, 2)).shape
        torch.Size([5, 3, 8])
    """

    edge_index: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_index: Graph,
        channelwise: bool = True,
        bias: bool = True,
        num_nodes: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(**kwargs)

        edges = read_edges(edge_index, torch.device("cpu"), self.flow).index.cpu().long()
        if num_nodes is None and not edges.numel():
            raise ValueError("a graph with no edges needs num_nodes")
        self.num_nodes = int(edges.max()) + 1 if num_nodes is None else num_nodes
        check_edge_range(edges, self.num_nodes, self.num_nodes)
        if out_channels < 1 or self.num_nodes < 1:
            raise ValueError(
                "out_channels and num_nodes must be positive, got "
                f"{out_channels} and {self.num_nodes}"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.channelwise = channelwise

        loops = torch.arange(self.num_nodes, device="cpu").expand(2, -1)
        edges = coalesce(torch.cat([edges, loops], 1), num_nodes=self.num_nodes, sort_by_row=False)

        self.weight: Tensor = nn.UninitializedParameter()
        if in_channels > 0:
            self.weight = nn.Parameter(torch.empty(in_channels, 2, out_channels))
        logits_per_edge = out_channels if channelwise else 1
        self.logits: Tensor = nn.Parameter(torch.empty(edges.shape[1], logits_per_edge))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.register_buffer("edge_index", edges.to(self.logits.device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_weight()
        nn.init.zeros_(self.logits)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _reset_weight(self) -> None:
        if self.in_channels > 0:  # Xavier normal, for each of the two matrices
            nn.init.normal_(self.weight, std=(2 / (self.in_channels + self.out_channels)) ** 0.5)

    def _materialize(self, in_channels: int) -> None:
        """Gives a lazy layer its weight."""
        self.in_channels = in_channels
        self.weight.materialize((in_channels, 2, self.out_channels))  # type: ignore[attr-defined]
        self._reset_weight()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # An uninitialised weight cannot be detached.
        super()._save_to_state_dict(destination, prefix, keep_vars or self.in_channels <= 0)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        saved_edges = state_dict.get(prefix + "edge_index")
        if (
            saved_edges is not None
            and not self.edge_index.is_meta
            and not torch.equal(saved_edges.cpu(), self.edge_index.cpu())
        ):
            raise ValueError(
                f"the weights in {prefix + 'logits'!r} belong to another graph than this layer's"
            )

        weight = state_dict.get(prefix + "weight")
        if self.in_channels <= 0 and weight is not None and not nn.parameter.is_lazy(weight):
            self._materialize(len(weight))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _graph_for(self, edges: Tensor, total_nodes: int) -> tuple[Tensor, Tensor]:
        """The caller's edges followed by self-loops, and the logits of them all."""
        loops = torch.arange(total_nodes, device=edges.device).expand(2, -1)
        with_loops = torch.cat([edges.long(), loops], 1)
        lookup = EdgeLookup(with_loops, self.edge_index, self.num_nodes, total_nodes)
        logits = self.logits.index_select(0, edge_positions(lookup))

        # The caller's own self-loops would count twice, so they get no weight.
        is_given_loop = nn.functional.pad(edges[0] == edges[1], (0, total_nodes))
        return with_loops, logits.masked_fill(is_given_loop.unsqueeze(1), -torch.inf)

    def _check(self, x: Tensor) -> None:
        if not isinstance(x, Tensor):
            raise TypeError("SemanticGraphConv joins nodes of one type, so x must be one tensor")
        if self.in_channels <= 0:
            self._materialize(x.shape[-1])
        if x.dim() < 2 or x.shape[-1] != self.in_channels or x.shape[-2] % self.num_nodes:
            raise ValueError(
                f"expected features of shape [..., {self.num_nodes}, {self.in_channels}], or a "
                f"Batch of such graphs, got {list(x.shape)}"
            )

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        self._check(x)
        unfused = needs_messages(self)
        needs_alpha = unfused or return_attention_weights

        # Use the layer's own graph, unless the edges given differ from it or alpha has to follow
        # their order.
        edges = self.edge_index
        logits = self.logits
        num_nodes = self.num_nodes
        if edge_index is not None:
            given_edges = read_edges(edge_index, x.device, self.flow).index
            total_nodes = x.shape[-2]
            lookup = EdgeLookup(given_edges, edges, num_nodes, total_nodes)
            if needs_alpha or not is_batch_of_known_graph(lookup):
                edges, logits = self._graph_for(given_edges, total_nodes)
                num_nodes = total_nodes
        elif self.explain:
            raise ValueError(
                "an explainer masks the edges that it was given, so pass them to the layer"
            )

        # On a small graph even a reshape that changes nothing takes measurable time.
        needs_reshape = x.dim() != 3 or x.shape[1] != num_nodes
        x_batched = x.reshape(-1, num_nodes, self.in_channels) if needs_reshape else x

        if needs_alpha:
            precise_logits = logits.to(accumulator_dtype(x.dtype))
            alpha = edge_softmax(precise_logits, edges[1], num_nodes).to(x.dtype)
            edges_in_flow = edges if self.flow == "source_to_target" else edges.flip(0)
        if unfused:
            out = self._pass_messages(x_batched, edges_in_flow, alpha)
        else:
            out = semantic_conv(x_batched, self.weight, logits, self.bias, edges)

        if needs_reshape:
            out = out.view(*x.shape[:-1], self.out_channels)
        if return_attention_weights:
            return out, (edges_in_flow.clone(), alpha)
        return out

    def _pass_messages(self, x: Tensor, edge_index: Tensor, alpha: Tensor) -> Tensor:
        """The convolution of ``x`` ``[B, N, in_channels]`` by PyG's ``propagate``.

        Unlike the kernel, that lets hooks and explainers see each message.
        """
        num_nodes = x.shape[1]
        h = x @ self.weight.flatten(1)
        # propagate_type: (h: Tensor, alpha: Tensor)
        out = self.propagate(edge_index, h=h, alpha=alpha.to(h.dtype), size=(num_nodes, num_nodes))
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def message(
        self, h_j: Tensor, alpha: Tensor, edge_index_i: Tensor, edge_index_j: Tensor
    ) -> Tensor:
        to_self, to_others = h_j.chunk(2, -1)
        is_loop = (edge_index_i == edge_index_j).unsqueeze(1)
        return alpha * torch.where(is_loop, to_self, to_others)

    def explain_message(self, inputs: Tensor) -> Tensor:
        """Applies an explainer's mask, which does not cover the self-loops added at the end."""
        mask = probes.explainer_mask(self)
        added_loops = inputs.shape[-2] - len(mask)
        mask = nn.functional.pad(mask, (0, added_loops), value=1)
        return inputs * mask.unsqueeze(1)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, "
            f"num_nodes={self.num_nodes})"
        )
