"""The semantic graph attention network of Schirmer et al."""

from torch import Tensor, nn

from meshgraph.models.lifting.sgat_inference import conv_step, infer, unit_step
from meshgraph.models.lifting.semantic_unit import SemanticUnit, Topology, resolve_topology
from meshgraph.nn import SemanticGraphAttention, SemanticGraphConv
from meshgraph.nn.message_passing.edges import Graph
from meshgraph.ops.semantic_program import Step


class SGATBlock(nn.Module):
    """Two units and a gate, around which the input skips."""

    def __init__(
        self, first: SemanticUnit, second: SemanticUnit, gate: SemanticGraphAttention | None
    ) -> None:
        super().__init__()
        self.first, self.second, self.gate = first, second, gate

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        h = self.second(self.first(x, edge_index), edge_index)
        return x + (h if self.gate is None else self.gate(h, edge_index))


class SGATNet(nn.Module):
    """Lifts 2D joints to 3D. The defaults are section IV of the paper: 184,836 parameters on
    ``h36m16``, and 163,858 without the gate.

    Args:
        skeleton: A :class:`~meshgraph.graphs.Skeleton` or its name; or any graph, as a ``Data`` or
            an ``edge_index``.
        in_channels: Features of each input node.
        out_channels: Features of each output node.
        channels: The hidden width.
        blocks: How many residual blocks.
        gate: Whether each block ends in :class:`~meshgraph.nn.SemanticGraphAttention`.
        reduction: How many times narrower the gate's hidden layer is.
        dropout: The chance that a hidden feature is dropped in training.
        output_gain: A factor on the last layer's initial weights. At 1, as in the paper, the first
            outputs are metres off, and a short training run is mostly spent undoing that.

    Shapes:
        ``[..., J, in_channels] -> [..., J, out_channels]``, or the nodes of a PyG ``Batch``.

    Example:
        >>> import torch
        >>> SGATNet("h36m16")(torch.randn(4, 16, 2)).shape
        torch.Size([4, 16, 3])
    """

    def __init__(
        self,
        skeleton: Topology,
        in_channels: int = 2,
        out_channels: int = 3,
        channels: int = 128,
        blocks: int = 2,
        gate: bool = True,
        reduction: int = 16,
        dropout: float = 0.0,
        output_gain: float = 0.05,
    ) -> None:
        super().__init__()
        self.skeleton, edges, nodes = resolve_topology(skeleton)

        def unit(width: int) -> SemanticUnit:
            return SemanticUnit(
                SemanticGraphConv(width, channels, edges, num_nodes=nodes), nn.PReLU(), dropout
            )

        def block() -> SGATBlock:
            first, second = unit(channels), unit(channels)
            attention = (
                SemanticGraphAttention(channels, edges, reduction, num_nodes=nodes)
                if gate
                else None
            )
            return SGATBlock(first, second, attention)

        self.input = unit(in_channels)
        self.blocks = nn.ModuleList(block() for _ in range(blocks))
        self.output = SemanticGraphConv(channels, out_channels, edges, num_nodes=nodes)
        self.output.weight.detach().mul_(output_gain)

    def _steps(self) -> list[Step | None]:
        """:meth:`forward` as a program over three buffers, with ``None`` where it is not one."""
        steps = [unit_step(self.input, 0, 0)]
        for block in self.blocks:
            if type(block) is not SGATBlock or type(block.gate) not in (
                SemanticGraphAttention,
                type(None),
            ):
                return [None]
            steps.append(unit_step(block.first, 0, 1))
            if block.gate is None:
                steps.append(unit_step(block.second, 1, 0, skip=0))
            else:
                steps.append(unit_step(block.second, 1, 1))
                steps.append(conv_step(block.gate.squeeze, None, block.gate.activation, 1, 2))
                steps.append(conv_step(block.gate.excite, None, None, 2, 0, gated=1, skip=0))
        return [*steps, conv_step(self.output, None, None, 0, 0)]

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        if (
            edge_index is None
            and not self.training
            and (out := infer(self, x, self._steps)) is not None
        ):
            return out
        x = self.input(x, edge_index)
        for block in self.blocks:
            x = block(x, edge_index)
        return self.output(x, edge_index)
