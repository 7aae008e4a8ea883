"""Any timm model as a list of feature maps."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.extras import naming_extras
from meshgraph.models.backbones.mobile_inference import can_fuse, fused_maps, is_mobile, read_stages
from meshgraph.nn.fusion.module_snapshot import ReadingCache
from meshgraph.ops.runtime import probes

_MOBILE_MAX_PADDING_MULTIPLE = 16  # MobileNets round the size of a coarser map up themselves


class Backbone(nn.Module):
    """From RGB images ``[B, 3, H, W]``, uint8 or from 0 to 1, to feature maps, finest first.

    It starts with random weights; :func:`meshgraph.trunks.load_trunk` gives it pretrained ones.
    Batch normalisation stays in evaluation mode in training, so that small batches and several
    processes change nothing. Maps of one size, such as a plain ViT's, are concatenated.
    After :func:`~meshgraph.nn.accelerate`, each block of a MobileNetV2 that needs no gradient runs
    as one CPU kernel.

    Args:
        name: timm's name for the model, with the tag of its weights.
        levels: Which of timm's feature maps to take; by default its own choice.
        frozen: Whether no weight is trained. Checkpoints then leave the weights out.
        train_from: If given, the first parameter whose name starts like this, and all later ones,
            are the only ones that are trained.
        **options: For :func:`timm.create_model`.

    Attributes:
        channels: The number of channels of each map.
        strides: The stride of each map, in pixels.
    """

    mean: Tensor
    std: Tensor
    keeps_precision = False
    """Whether frozen weights must stay in float32, as they do if updates are added to them."""

    def __init__(
        self,
        name: str,
        levels: list[int] | None = None,
        frozen: bool = False,
        train_from: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.config = {
            "name": name,
            "levels": levels,
            "frozen": frozen,
            "train_from": train_from,
            **options,
        }
        self.name = name
        self.frozen = frozen
        self._levels = levels
        self._options = options
        self.net: Any = self.create()

        self._level_strides: list[int] = self.net.feature_info.reduction()
        self.strides = sorted(set(self._level_strides))
        self.channels = [sum(group) for group in self._by_stride(self.net.feature_info.channels())]
        self._padding_multiple = self.strides[-1]
        if is_mobile(self.net):
            self._padding_multiple = min(self.strides[-1], _MOBILE_MAX_PADDING_MULTIPLE)

        for statistic in ("mean", "std"):
            per_channel = torch.tensor(self.net.pretrained_cfg[statistic]).view(3, 1, 1)
            self.register_buffer(statistic, per_channel, persistent=False)

        self.net.requires_grad_(not frozen)
        if train_from is not None and not frozen:
            self._freeze_before(str(train_from))
        self.train()

    def _freeze_before(self, prefix: str) -> None:
        for name, parameter in self.net.named_parameters():
            if name.startswith(prefix):
                return
            parameter.requires_grad_(False)
        raise ValueError(f"no parameter of {self.name} has a name that starts with {prefix!r}")

    def create(self, **extra: Any) -> Any:
        """A new timm model of this kind. ``extra`` goes to :func:`timm.create_model`."""
        with naming_extras():
            import timm

        # The name and options may come from an untrusted checkpoint, so they must not make timm
        # read a file or a URL, as a name such as hf-hub:... would.
        if ":" in self.name or not timm.is_model(self.name):
            raise ValueError(f"timm has no model named {self.name!r}")
        for option in self._options:
            if option.startswith(("pretrained", "checkpoint")):
                raise ValueError(f"{option} is not an option of a backbone; use load_trunk")

        defaults: dict[str, Any] = {}
        if self._levels is not None:
            defaults["out_indices"] = tuple(self._levels)
        if self.name.startswith(("vit_", "deit")):
            defaults["dynamic_img_size"] = True
        options = defaults | self._options | extra

        net: Any = timm.create_model(self.name, features_only=True, **options)
        if type(net).__name__ == "FeatureGetterNet":  # timm's wrapper around a transformer
            net.norm = True  # each map goes through the model's final norm
        return net

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self.frozen)
        for module in self.modules():
            if probes.is_batch_norm(module):
                module.eval()
        return self

    def fuse_inference(self) -> bool:
        """Switches a MobileNet to its kernels, for :func:`~meshgraph.nn.accelerate`.

        Returns:
            Whether it is now fused. A subclass may compute anything, and is left alone.
        """
        if type(self) is Backbone and is_mobile(self.net):
            self.__class__ = FusedBackbone
            self._stages = ReadingCache(read_stages)
        return isinstance(self, FusedBackbone)

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self._prepare(images, torch.channels_last)
        maps = self.net(x)
        return self._one_map_per_stride(maps)

    def _prepare(self, images: Tensor, memory_format: torch.memory_format) -> Tensor:
        """Standardises the images, pads them to a multiple of the stride, and casts them."""
        if images.dim() != 4 or images.shape[1] != 3:
            raise ValueError(f"images must have shape [B, 3, H, W], got {list(images.shape)}")
        x = self._standardize(images.contiguous(memory_format=memory_format))

        pad_bottom = -x.shape[2] % self._padding_multiple
        pad_right = -x.shape[3] % self._padding_multiple
        if pad_right or pad_bottom:
            x = functional.pad(x, (0, pad_right, 0, pad_bottom))  # 0 is now the mean colour
        return x.to(next(self.net.parameters()).dtype)

    def _standardize(self, images: Tensor) -> Tensor:
        """``(images / max_value - mean) / std``, in one pass."""
        max_value = 255 if images.dtype == torch.uint8 else 1
        return torch.addcmul(
            -self.mean / self.std, images.to(self.mean), 1 / (max_value * self.std)
        )

    def _one_map_per_stride(self, maps: list[Tensor]) -> list[Tensor]:
        if getattr(self.net, "output_fmt", None) == "NHWC":
            maps = [level.movedim(-1, 1) for level in maps]
        return [_concatenate_maps(group) for group in self._by_stride(maps)]

    def _by_stride[Item](self, per_level: list[Item]) -> list[list[Item]]:
        """Groups one item for each of timm's maps into one list for each of ``strides``."""
        groups: dict[int, list[Item]] = {stride: [] for stride in self.strides}
        for item, stride in zip(per_level, self._level_strides, strict=True):
            groups[stride].append(item)
        return list(groups.values())


class FusedBackbone(Backbone):
    """What :func:`~meshgraph.nn.accelerate` makes of a :class:`Backbone` around a MobileNet."""

    def forward(self, images: Tensor) -> list[Tensor]:
        if not can_fuse(self.net, images):
            return super().forward(images)
        x = self._prepare(images, torch.contiguous_format)
        maps = fused_maps(self.net, self._stages.get(self.net), x)
        return self._one_map_per_stride(maps)


def _concatenate_maps(maps: list[Tensor]) -> Tensor:
    """Concatenates the channels of maps of one size.

    Each is normalised first, since a ViT's early layers are several times weaker than its last.
    """
    if len(maps) == 1:
        return maps[0]
    normalized = [functional.layer_norm(x.movedim(1, -1), [x.shape[1]]) for x in maps]
    return torch.cat(normalized, dim=-1).movedim(-1, 1)
