"""Any timm model as a list of feature maps."""

from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.extras import naming_extras
from meshgraph.models.backbones.mobile_inference import can_fuse, is_mobile, mobile_maps
from meshgraph.ops.runtime import probes


class Backbone(nn.Module):
    """From RGB images ``[B, 3, H, W]``, as bytes or from 0 to 1, to maps from fine to coarse.

    It starts with random weights; :func:`meshgraph.trunks.load_trunk` gives it pretrained ones.
    Batch normalisation keeps its statistics in training, so that small batches and several
    processes change nothing. Maps of one size, such as a plain ViT's, are joined into one.

    Args:
        name: timm's name for the model, with the tag of its weights.
        levels: Which of timm's feature maps to take; by default its own choice.
        frozen: Whether the weights stay as they are. Checkpoints then leave them out.
        train_from: If given, the first parameter whose name starts like this, and all later ones,
            are the only ones that are trained.
        **options: For :func:`timm.create_model`.

    Attributes:
        channels: Of each map.
        strides: Of each map, in pixels.
    """

    mean: Tensor
    spread: Tensor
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
        self.name, self.frozen, self._levels, self._options = name, frozen, levels, options
        self.net: Any = self.create()
        info, given = self.net.feature_info, self.net.pretrained_cfg
        self._all_strides: list[int] = info.reduction()
        self.strides = sorted(set(self._all_strides))
        self.channels = [
            sum(c for c, s in zip(info.channels(), self._all_strides, strict=True) if s == stride)
            for stride in self.strides
        ]
        for key, values in (("mean", given["mean"]), ("spread", given["std"])):
            self.register_buffer(key, torch.tensor(values).view(3, 1, 1), persistent=False)
        trained = not frozen and train_from is None
        for key, parameter in self.net.named_parameters():
            trained = trained or (not frozen and key.startswith(str(train_from)))
            parameter.requires_grad_(trained)
        if not (trained or frozen):
            raise ValueError(f"no parameter of {name} has a name that starts with {train_from!r}")
        self.train()

    def create(self, **extra: Any) -> Any:
        """A new timm model of this kind."""
        with naming_extras():
            import timm

        # Names such as hf-hub:... would let a checkpoint choose what is downloaded.
        if ":" in self.name or not timm.is_model(self.name):
            raise ValueError(f"timm has no model named {self.name!r}")
        if unsafe := [key for key in self._options if key.startswith(("pretrained", "checkpoint"))]:
            raise ValueError(f"{unsafe[0]} is not an option of a backbone; use load_trunk")
        options: dict[str, Any] = (
            {} if self._levels is None else {"out_indices": tuple(self._levels)}
        )
        if self.name.startswith(("vit_", "deit")):
            options |= {"dynamic_img_size": True}
        net: Any = timm.create_model(
            self.name, features_only=True, **options | self._options | extra
        )
        if type(net).__name__ == "FeatureGetterNet":
            net.norm = True
        return net

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode and not self.frozen)
        for module in self.modules():
            if probes.is_batch_norm(module):
                module.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        if images.dim() != 4 or images.shape[1] != 3:
            raise ValueError(f"images must have shape [B, 3, H, W], got {list(images.shape)}")
        white = 255 if images.dtype == torch.uint8 else 1
        mobile = can_fuse(self.net, images)
        layout = torch.contiguous_format if mobile else torch.channels_last
        x = images.contiguous(memory_format=layout).to(self.mean)
        x = torch.addcmul(-self.mean / self.spread, x, 1 / (white * self.spread))
        # Whole cells, with the mean colour to the right and below. MobileNets round up themselves.
        cell = min(self.strides[-1], 16) if is_mobile(self.net) else self.strides[-1]
        right, below = (-side % cell for side in (x.shape[3], x.shape[2]))
        x = nn.functional.pad(x, (0, right, 0, below)) if right or below else x
        x = x.to(next(self.net.parameters()).dtype)
        maps = mobile_maps(self.net, x) if mobile else self.net(x)
        if getattr(self.net, "output_fmt", None) == "NHWC":
            maps = [level.movedim(-1, 1) for level in maps]
        groups = (
            [m for m, s in zip(maps, self._all_strides, strict=True) if s == stride]
            for stride in self.strides
        )
        return [_join(group) if len(group) > 1 else group[0] for group in groups]


def _join(maps: list[Tensor]) -> Tensor:
    """Each is normalised, since a ViT's early layers are several times weaker than its last."""
    rows = [nn.functional.layer_norm(x.movedim(1, -1), x.shape[1:2]) for x in maps]
    return torch.cat(rows, -1).movedim(-1, 1)
