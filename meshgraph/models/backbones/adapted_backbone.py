"""A frozen vision transformer, adapted by low-rank updates (LoRA)."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.models.backbones.low_rank_update import LowRankUpdate
from meshgraph.models.backbones.timm_backbone import Backbone

# timm's names within a block: its linear layers, and the norm or the layer scale next to each.
_LINEAR_LAYERS = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")
_NORM_BEFORE = {"attn.qkv": "norm1", "mlp.fc1": "norm2"}
_SCALE_AFTER = {"attn.proj": "ls1", "mlp.fc2": "ls2"}
_POSITION_UPDATE_SCALING = 0.05


class _Linear(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class _Block(NamedTuple):
    """A block's linear layers, with its updates, norms' affine maps and layer scales merged in."""

    qkv: _Linear
    proj: _Linear
    fc1: _Linear
    fc2: _Linear


class AdaptedBackbone(Backbone):
    """A frozen DINOv2 with a :class:`LowRankUpdate` on every linear layer of every block.

    Updates, norms' affine maps and layer scales are merged into the layers' weights once a call,
    so a token costs no more than in the plain trunk. In evaluation mode without gradients, the
    merged weights are kept until the mode, the device or the state dict is set again.

    Args:
        name: timm's name for a DINOv2 without registers.
        size: The height and width of every image, in whole patches.
        levels: The blocks whose outputs are normalised and concatenated into one feature map.
        rank: The rank of each LoRA update.
        drop_path: The stochastic depth rate of the last block. It rises linearly from 0 in the
            first.
    """

    keeps_precision = True
    keep_probability: Tensor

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
        self.patch_size = self.strides[0]
        if any(side % self.patch_size for side in size):
            raise ValueError(f"size must be in multiples of {self.patch_size}, got {list(size)}")
        self.size = size
        self.levels = levels

        blocks = self.net.model.blocks
        self._heads = blocks[0].attn.num_heads
        self._norm_eps = blocks[0].norm1.eps
        self.updates = nn.ModuleList(
            LowRankUpdate(len(blocks), layer.in_features, layer.out_features, rank)
            for layer in map(blocks[0].get_submodule, _LINEAR_LAYERS)
        )
        self.position_update = nn.Parameter(torch.zeros_like(self.net.model.pos_embed))
        keep_probability = 1 - torch.linspace(0, drop_path, len(blocks)).view(-1, 1, 1, 1, 1)
        self.register_buffer("keep_probability", keep_probability, persistent=False)

        self._cached_blocks: dict[torch.dtype, list[_Block]] = {}
        self.net.register_load_state_dict_post_hook(self._clear_cache)

    def forward(self, images: Tensor) -> list[Tensor]:
        height, width = self.size
        if images.shape[1:] != (3, height, width):
            raise ValueError(
                f"images must have shape [B, 3, {height}, {width}], got {list(images.shape)}"
            )
        x = self._embed(images)
        branch_weights = self._drop_path_weights(len(x))

        outputs = []
        for index, block in enumerate(self._merged_blocks(x.device.type)):
            attention_weight, mlp_weight = branch_weights[index]
            branch = self._attend(block, self._normalize(x))
            x = x + branch * attention_weight.to(branch)
            branch = block.fc2(functional.gelu(block.fc1(self._normalize(x))))
            x = x + branch * mlp_weight.to(branch)
            if index in self.levels:
                outputs.append(self._normalize(x)[:, 1:])  # without the class token

        grid = (height // self.patch_size, width // self.patch_size)
        return [torch.cat(outputs, dim=-1).unflatten(1, grid).movedim(-1, 1)]

    def _embed(self, images: Tensor) -> Tensor:
        """The tokens ``[B, 1 + patches, C]``, with the class token first.

        The patch embedding is applied as a matrix product, which is quicker than its convolution.
        """
        vit = self.net.model
        side = self.patch_size
        patches = self._standardize(images).unfold(2, size=side, step=side)
        patches = patches.unfold(3, size=side, step=side)
        patches = patches.permute(0, 2, 3, 1, 4, 5).flatten(3)  # [B, rows, columns, 3 * side**2]

        projection = vit.patch_embed.proj
        tokens = functional.linear(patches, projection.weight.flatten(1), projection.bias)
        class_token = vit.cls_token.expand(len(tokens), -1, -1)
        tokens = torch.cat([class_token, tokens.flatten(1, 2).to(self.mean)], dim=1)
        return tokens + (vit.pos_embed + _POSITION_UPDATE_SCALING * self.position_update)

    def _drop_path_weights(self, batch_size: int) -> Tensor:
        """``[blocks, 2, B, 1, 1]``: factors on each block's attention and MLP; 0 if dropped."""
        probability = self.keep_probability.expand(-1, 2, batch_size, 1, 1)
        if not self.training:
            return torch.ones_like(probability)
        is_kept = torch.rand_like(probability) < probability
        return is_kept / probability

    def _normalize(self, tokens: Tensor) -> Tensor:
        """A layer norm without its affine map, which is merged into the next layer."""
        return functional.layer_norm(tokens, tokens.shape[-1:], eps=self._norm_eps)

    def _attend(self, block: _Block, tokens: Tensor) -> Tensor:
        qkv = block.qkv(tokens).unflatten(2, (3, self._heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        attended = functional.scaled_dot_product_attention(query, key, value)
        return block.proj(attended.transpose(1, 2).flatten(2))

    def _merged_blocks(self, device_type: str) -> list[_Block]:
        """Merges in full precision, and gives the result in autocast's dtype if that is on."""
        dtype = self.position_update.dtype
        if torch.is_autocast_enabled(device_type):
            dtype = torch.get_autocast_dtype(device_type)

        with torch.autocast(device_type, enabled=False):
            if self.training or torch.is_grad_enabled():
                self._clear_cache()
                return self._merge_blocks(dtype)
            if dtype not in self._cached_blocks:
                self._cached_blocks[dtype] = self._merge_blocks(dtype)
            return self._cached_blocks[dtype]

    def _merge_blocks(self, dtype: torch.dtype) -> list[_Block]:
        by_layer = [
            self._merge_layer(name, update, dtype)
            for name, update in zip(_LINEAR_LAYERS, self.updates, strict=True)
        ]
        return [_Block(*layers) for layers in zip(*by_layer, strict=True)]

    def _merge_layer(self, name: str, update: nn.Module, dtype: torch.dtype) -> list[_Linear]:
        """Layer ``name`` of every block, merged with its update and norm or scale."""
        weight, bias = update(
            self._stacked_parameter(f"{name}.weight"), self._stacked_parameter(f"{name}.bias")
        )
        if name in _NORM_BEFORE:
            norm = _NORM_BEFORE[name]
            bias = bias + (weight * self._stacked_parameter(f"{norm}.bias")[:, None]).sum(-1)
            weight = weight * self._stacked_parameter(f"{norm}.weight")[:, None]
        else:
            scale = self._stacked_parameter(f"{_SCALE_AFTER[name]}.gamma")
            bias = bias * scale
            weight = weight * scale[..., None]

        weights = weight.to(dtype).unbind()
        biases = bias.to(dtype).unbind()
        return [_Linear(*pair) for pair in zip(weights, biases, strict=True)]

    def _stacked_parameter(self, name: str) -> Tensor:
        """The parameter of that name in each block, as ``[blocks, ...]``."""
        return torch.stack([block.get_parameter(name) for block in self.net.model.blocks])

    def train(self, mode: bool = True) -> Self:
        self._clear_cache()
        super().train(mode)
        self.training = mode  # the trunk is frozen, but the updates train
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """PyTorch calls this for each change of device or dtype."""
        self._clear_cache()
        return super()._apply(*args, **kwargs)

    def _clear_cache(self, *_hook_arguments: Any) -> None:
        self._cached_blocks = {}
