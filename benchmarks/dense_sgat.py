"""SGATNet written with dense adjacency matrices, sharing the weights of a meshgraph model."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.models import SGATNet
from meshgraph.models.lifting.semantic_unit import SemanticUnit
from meshgraph.nn import SemanticGraphAttention, SemanticGraphConv

FORMS = ("bmm", "broadcast")
"""A matrix product for each channel, or a product and sum that a compiler can fuse.
``einsum`` on strided views is slower than the first."""

_NO_EDGE_LOGIT = -9e15  # as in SemGCN's code


class DenseSGATNet(nn.Module):
    """Computes what ``net`` does, in one of the :data:`FORMS`."""

    def __init__(self, net: SGATNet, form: str) -> None:
        super().__init__()
        self.net = net
        self.form = form
        self.num_nodes = net.output.num_nodes

        source, target = net.output.edge_index
        self.edge_slots = target * self.num_nodes + source  # in the flattened matrix
        self.off_diagonal = 1 - torch.eye(self.num_nodes, device=source.device).unsqueeze(-1)

    def conv(self, layer: SemanticGraphConv, x: Tensor) -> Tensor:
        num_nodes = self.num_nodes
        logits = x.new_full((num_nodes * num_nodes, layer.out_channels), _NO_EDGE_LOGIT)
        logits = logits.index_copy(0, self.edge_slots, layer.logits)
        adjacency = logits.view(num_nodes, num_nodes, -1).softmax(1)  # [target, source, channel]

        own = (x @ layer.weight[:, 0]) * adjacency.diagonal().T
        adjacency = adjacency * self.off_diagonal
        if self.form == "broadcast":
            messages = (x @ layer.weight[:, 1]).unsqueeze(1)
            return own + (adjacency * messages).sum(2) + layer.bias

        # Channels come first, as the batch of the matrix product.
        messages = layer.weight[:, 1].T @ x.flatten(0, 1).T
        messages = messages.view(layer.out_channels, -1, num_nodes)
        mixed = torch.bmm(messages, adjacency.permute(2, 1, 0).contiguous())
        return own + mixed.flatten(1).T.contiguous().view_as(own) + layer.bias

    def unit(self, unit: SemanticUnit, x: Tensor) -> Tensor:
        x = self.conv(unit.conv, x)
        normalized = unit.norm(x.flatten(0, 1))
        return functional.prelu(normalized, unit.activation.weight).view_as(x)

    def gate(self, gate: SemanticGraphAttention, x: Tensor) -> Tensor:
        squeezed = functional.prelu(self.conv(gate.squeeze, x), gate.activation.weight)
        return x * self.conv(gate.excite, squeezed).sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        x = self.unit(self.net.input, x)
        for block in self.net.blocks:
            hidden = self.unit(block.first, x)
            hidden = self.unit(block.second, hidden)
            x = x + self.gate(block.gate, hidden)
        return self.conv(self.net.output, x)
