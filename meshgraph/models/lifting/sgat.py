"""The semantic graph attention network of Schirmer et al."""

from torch import Tensor, nn

from meshgraph.models.lifting.semantic_unit import SemanticUnit
from meshgraph.models.lifting.sgat_block import SGATBlock
from meshgraph.models.lifting.sgat_inference import SGATKernel
from meshgraph.models.lifting.topology import Topology, resolve_topology
from meshgraph.nn import SemanticGraphAttention, SemanticGraphConv
from meshgraph.nn.message_passing.edges import Graph
from meshgraph.ops.semantic_program import MAX_NODES


class SGATNet(nn.Module):
    """Lifts 2D joints to 3D. The defaults are section IV of the paper: 184,836 parameters on
    ``h36m16``, and 163,858 without the gate.

    :func:`~meshgraph.nn.accelerate` gives a copy whose inference on the CPU is one kernel.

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
        edge_index, num_nodes, self.skeleton = resolve_topology(skeleton)
        self.num_nodes = num_nodes

        def unit(unit_in_channels: int) -> SemanticUnit:
            conv = SemanticGraphConv(unit_in_channels, channels, edge_index, num_nodes=num_nodes)
            return SemanticUnit(conv, nn.PReLU(), dropout)

        def block() -> SGATBlock:
            first = unit(channels)
            second = unit(channels)
            if not gate:
                return SGATBlock(first, second, gate=None)
            attention = SemanticGraphAttention(channels, edge_index, reduction, num_nodes=num_nodes)
            return SGATBlock(first, second, gate=attention)

        self.input = unit(in_channels)
        self.blocks = nn.ModuleList(block() for _ in range(blocks))
        self.output = SemanticGraphConv(channels, out_channels, edge_index, num_nodes=num_nodes)
        self.output.weight.detach().mul_(output_gain)

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        x = self.input(x, edge_index)
        for block in self.blocks:
            x = block(x, edge_index)
        return self.output(x, edge_index)

    def fuse_inference(self) -> bool:
        """Switches to the fused kernel, in place, and returns whether that was possible.

        :func:`~meshgraph.nn.accelerate` calls this on its copy. A subclass, a network whose
        ``forward`` has been replaced and one on more than 256 nodes stay as they are.
        """
        if type(self) not in (SGATNet, FusedSGATNet) or "forward" in vars(self):
            return False
        if self.num_nodes > MAX_NODES:
            return False
        self.__class__ = FusedSGATNet
        self._kernel = SGATKernel()
        return True


class FusedSGATNet(SGATNet):
    """What ``accelerate`` turns an :class:`SGATNet` into.

    In evaluation mode, without gradients, in float32 and on the CPU, one kernel does the work of
    all the layers. Whenever the kernel could give a different result, the layers run as usual.
    """

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        if edge_index is None and not self.training:
            out = self._kernel.run(self, x)
            if out is not None:
                return out
        return super().forward(x, edge_index)
