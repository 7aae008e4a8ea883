"""SGATNet written with dense adjacency matrices, sharing the weights of a meshgraph model."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.models import SGATNet
from meshgraph.models.lifting.semantic_unit import SemanticUnit
from meshgraph.nn import SemanticGraphConv

FORMS = ("bmm", "broadcast")
"""A matrix product for each channel, or a product and sum that a compiler can fuse.
``einsum`` on strided views is slower than the first."""


class DenseSGATNet(nn.Module):
    def __init__(self, net: SGATNet, form: str) -> None:
        super().__init__()
        self.net, self.form = net, form
        source, target = net.output.edge_index
        self.nodes = net.output.num_nodes
        self.slots = target * self.nodes + source
        self.off_diagonal = 1 - torch.eye(self.nodes, device=source.device).unsqueeze(-1)

    def conv(self, layer: SemanticGraphConv, x: Tensor) -> Tensor:
        logits = x.new_full((self.nodes**2, layer.out_channels), -9e15).index_copy(
            0, self.slots, layer.logits
        )
        adjacency = logits.view(self.nodes, self.nodes, -1).softmax(1)
        own = (x @ layer.weight[:, 0]) * adjacency.diagonal().T
        adjacency = adjacency * self.off_diagonal
        if self.form == "broadcast":
            return own + (adjacency * (x @ layer.weight[:, 1]).unsqueeze(1)).sum(2) + layer.bias
        others = (layer.weight[:, 1].T @ x.flatten(0, 1).T).view(layer.out_channels, -1, self.nodes)
        mixed = torch.bmm(others, adjacency.permute(2, 1, 0).contiguous())
        return own + mixed.flatten(1).T.contiguous().view_as(own) + layer.bias

    def unit(self, unit: SemanticUnit, x: Tensor) -> Tensor:
        x = self.conv(unit.conv, x)
        return functional.prelu(unit.norm(x.flatten(0, 1)), unit.activation.weight).view_as(x)

    def forward(self, x: Tensor) -> Tensor:
        x = self.unit(self.net.input, x)
        for block in self.net.blocks:
            h, gate = self.unit(block.second, self.unit(block.first, x)), block.gate
            hidden = functional.prelu(self.conv(gate.squeeze, h), gate.activation.weight)
            x = x + h * self.conv(gate.excite, hidden).sigmoid()
        return self.conv(self.net.output, x)
