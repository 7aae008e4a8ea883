"""LoRA: trained changes to frozen linear layers (Hu et al., arXiv:2106.09685)."""

import torch
from torch import Tensor, nn

# DINOv2's weights are near 0.01, so updates are scaled down to share the head's learning rate.
_LAST_SCALING = 0.6
_DEPTH_DECAY = 0.9  # a layer's update is this much smaller than that of the next


class LowRankUpdate(nn.Module):
    r"""LoRA for ``L`` linear layers of one shape: :math:`W' = (W + sUD) \, diag(1 + g)`.

    :math:`U`, :math:`D` and :math:`g` are ``up``, ``down`` and ``gain``, and ``bias`` is added to
    the layers' biases. At initialisation it changes nothing. The scaling :math:`s` is fixed, and
    grows from layer to layer.
    """

    scaling: Tensor

    def __init__(self, layers: int, in_channels: int, out_channels: int, rank: int) -> None:
        super().__init__()
        bound = in_channels**-0.5
        self.down = nn.Parameter(torch.empty(layers, rank, in_channels).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(layers, out_channels, rank))
        self.gain = nn.Parameter(torch.zeros(layers, 1, in_channels))
        self.bias = nn.Parameter(torch.zeros(layers, out_channels))

        layers_after = torch.arange(layers - 1, -1, -1.0)
        scaling = _LAST_SCALING * _DEPTH_DECAY**layers_after
        self.register_buffer("scaling", scaling.view(-1, 1, 1), persistent=False)

    def forward(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """From weights ``[L, out, in]`` and biases ``[L, out]`` to the changed ones."""
        weight = torch.baddbmm(weight, self.up * self.scaling, self.down)
        return weight * (1 + self.gain), bias + self.bias
