"""A frozen vision transformer, adapted by low-rank updates (Hu et al., arXiv:2106.09685)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.models.backbones.timm_backbone import Backbone

_LAYERS = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")
_NORM_BEFORE = {"attn.qkv": "norm1", "mlp.fc1": "norm2"}
_SCALE_AFTER = {"attn.proj": "ls1", "mlp.fc2": "ls2"}
# DINOv2's weights are near 0.01, so updates are scaled down to share the head's learning rate.
_LAST_STRENGTH = 0.6
_DEPTH_DECAY = 0.9  # a block's updates are this much smaller than those of the next
_POSITION_STRENGTH = 0.05

Linear = tuple[Tensor, Tensor]
"""A weight and a bias."""


class LowRankUpdate(nn.Module):
    r"""Changes ``L`` linear layers of one shape: :math:`W' = (W + sUD) \, diag(1 + g)`, and a bias.

    It starts as no change. The strength :math:`s` is fixed, and grows from layer to layer.
    """

    strength: Tensor

    def __init__(self, layers: int, in_channels: int, out_channels: int, rank: int) -> None:
        super().__init__()
        bound = in_channels**-0.5
        self.down = nn.Parameter(torch.empty(layers, rank, in_channels).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(layers, out_channels, rank))
        self.gain = nn.Parameter(torch.zeros(layers, 1, in_channels))
        self.bias = nn.Parameter(torch.zeros(layers, out_channels))
        strength = _LAST_STRENGTH * _DEPTH_DECAY ** torch.arange(layers - 1, -1, -1.0)
        self.register_buffer("strength", strength.view(-1, 1, 1), persistent=False)

    def forward(self, weight: Tensor, bias: Tensor) -> Linear:
        """From ``[L, out, in]`` and ``[L, out]`` to the same shapes."""
        weight = torch.baddbmm(weight, self.up * self.strength, self.down)
        return weight * (1 + self.gain), bias + self.bias


class AdaptedBackbone(Backbone):
    """A frozen DINOv2 with a :class:`LowRankUpdate` on every linear layer of every block.

    Updates, norms' affine maps and layer scales are merged into the layers' weights once a call,
    so a token costs no more than in the plain trunk. In evaluation mode without gradients, the
    merged weights are kept until the mode, the device or the state dict is set again.

    Args:
        name: timm's name for a DINOv2 without registers.
        size: The height and width of every image, in whole patches.
        levels: The blocks whose outputs are normalised and joined into the one map.
        rank: Of each update.
        drop_path: The chance that training skips a branch of the last block. It is 0 in the first.
    """

    keeps_precision = True
    survival: Tensor

    def __init__(
        self, name: str, size: tuple[int, int], levels: list[int], rank: int, drop_path: float = 0.0
    ) -> None:
        if "dinov2" not in name or "reg" in name or "giant" in name:
            raise ValueError(f"the trunk must be a small, base or large DINOv2, got {name!r}")
        if rank < 1 or not 0 <= drop_path < 1:
            raise ValueError(
                f"rank must be positive and drop_path from 0 to below 1, got {rank} and {drop_path}"
            )
        super().__init__(name, levels, frozen=True, img_size=size)
        if any(side % self.strides[0] for side in size):
            raise ValueError(f"size must be in multiples of {self.strides[0]}, got {list(size)}")
        self.size = size
        self.levels = levels
        self._merged: dict[torch.dtype, list[tuple[Linear, ...]]] = {}
        blocks = self.net.model.blocks
        self.updates = nn.ModuleList(
            LowRankUpdate(len(blocks), layer.in_features, layer.out_features, rank)
            for layer in map(blocks[0].get_submodule, _LAYERS)
        )
        self.position_update = nn.Parameter(torch.zeros_like(self.net.model.pos_embed))
        survival = 1 - torch.linspace(0, drop_path, len(blocks))
        self.register_buffer("survival", survival.view(-1, 1, 1, 1, 1), persistent=False)
        self.net.register_load_state_dict_post_hook(self._forget)

    def _forget(self, *_: Any) -> None:
        self._merged = {}

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._forget()
        return super()._apply(*args, **kwargs)

    def train(self, mode: bool = True) -> "AdaptedBackbone":
        self._forget()
        super().train(mode)
        self.training = mode
        return self

    def _stacked(self, name: str) -> Tensor:
        return torch.stack([block.get_parameter(name) for block in self.net.model.blocks])

    def _merge(self, dtype: torch.dtype) -> list[tuple[Linear, ...]]:
        """The four layers of each block."""
        layers = []
        for name, update in zip(_LAYERS, self.updates, strict=True):
            weight, bias = update(self._stacked(f"{name}.weight"), self._stacked(f"{name}.bias"))
            if norm := _NORM_BEFORE.get(name):
                bias = bias + (weight * self._stacked(f"{norm}.bias")[:, None]).sum(-1)
                weight = weight * self._stacked(f"{norm}.weight")[:, None]
            else:
                scale = self._stacked(f"{_SCALE_AFTER[name]}.gamma")
                bias = bias * scale
                weight = weight * scale[..., None]
            layers.append(zip(weight.to(dtype).unbind(), bias.to(dtype).unbind(), strict=True))
        return list(zip(*layers, strict=True))

    def _layers(self, device: str) -> list[tuple[Linear, ...]]:
        mixed = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else self.position_update.dtype
        with torch.autocast(device, enabled=False):
            if self.training or torch.is_grad_enabled():
                self._forget()
                return self._merge(dtype)
            if dtype not in self._merged:
                self._merged[dtype] = self._merge(dtype)
            return self._merged[dtype]

    def _embed(self, images: Tensor) -> Tensor:
        """``[B, 1 + patches, C]``. A matrix product is quicker than the patches' convolution."""
        vit = self.net.model
        white = 255 if images.dtype == torch.uint8 else 1
        x = torch.addcmul(-self.mean / self.spread, images.to(self.mean), 1 / (white * self.spread))
        patch = self.strides[0]
        x = x.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 1, 4, 5)
        projection = vit.patch_embed.proj
        x = functional.linear(x.flatten(3), projection.weight.flatten(1), projection.bias)
        x = torch.cat([vit.cls_token.expand(len(x), -1, -1), x.flatten(1, 2).to(self.mean)], 1)
        return x + (vit.pos_embed + _POSITION_STRENGTH * self.position_update)

    def _branch_weights(self, x: Tensor) -> Tensor:
        """``[blocks, 2, B, 1, 1]``, which is 0 where a sample skips a branch."""
        survival = self.survival.expand(-1, 2, len(x), 1, 1)
        if not self.training:
            return torch.ones_like(survival)
        return (torch.rand_like(survival) < survival) / survival

    def forward(self, images: Tensor) -> list[Tensor]:
        if images.shape[1:] != (3, *self.size):
            raise ValueError(
                f"images must have shape [B, 3, {self.size[0]}, {self.size[1]}], "
                f"got {list(images.shape)}"
            )
        first = self.net.model.blocks[0]
        x = self._embed(images)
        kept = self._branch_weights(x)

        def normalize(tokens: Tensor) -> Tensor:
            return functional.layer_norm(tokens, tokens.shape[-1:], eps=first.norm1.eps)

        outputs = []
        for index, (qkv, proj, fc1, fc2) in enumerate(self._layers(x.device.type)):
            heads = functional.linear(normalize(x), *qkv).unflatten(
                2, (3, first.attn.num_heads, -1)
            )
            query, key, value = (part.transpose(1, 2) for part in heads.unbind(2))
            attended = functional.scaled_dot_product_attention(query, key, value)
            branch = functional.linear(attended.transpose(1, 2).flatten(2), *proj)
            x = x + branch * kept[index, 0].to(branch)
            hidden = functional.gelu(functional.linear(normalize(x), *fc1))
            branch = functional.linear(hidden, *fc2)
            x = x + branch * kept[index, 1].to(branch)
            if index in self.levels:
                outputs.append(normalize(x)[:, 1:])
        grid = [side // self.strides[0] for side in self.size]
        return [torch.cat(outputs, -1).unflatten(1, grid).movedim(-1, 1)]
