"""The whole of DeFormer."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from meshgraph.graphs import Body, Skeleton
from meshgraph.models.backbones.timm_backbone import Backbone
from meshgraph.models.deformer.decoder import MLP, DecoderLayer
from meshgraph.models.deformer.dense import CompactUpsampler, LinearUpsampler, ScaleEstimator
from meshgraph.models.deformer.front_end import PoseFrontEnd
from meshgraph.models.deformer.lifted_start import LiftedStart
from meshgraph.models.deformer.pyramid import FeaturePyramid
from meshgraph.models.deformer.template import Template, bake
from meshgraph.models.lifting.lifter import Lifter

RESNET = {"name": "resnet50.a1_in1k", "levels": [1, 2, 3, 4]}
_UPSAMPLERS = {"linear": LinearUpsampler, "compact": CompactUpsampler}
_CHOICES = {
    "queries": ("learned", "template"),
    "start": ("template", "point", "learned", "lifted"),
    "upsampler": tuple(_UPSAMPLERS),
}


class Meshes(NamedTuple):
    """``B`` results. Image space runs from 0 to 1 across the crop, with depth to scale."""

    vertices: Tensor
    """``[B, N, 3]``: metres in camera axes, with 0 between the hips."""
    joints: Tensor
    """``[B, J, 3]``, regressed from those."""
    keypoints: Tensor
    """``[B, 17, 2]``: ``coco17`` in image space, and NaN for those that the body lacks."""
    scale: Tensor
    """``[B]``: with ``origin`` ``[B, 3]``, ``vertices / scale + origin`` is in image space."""
    origin: Tensor
    nodes: list[Tensor]
    """``[B, J + n, 3]`` in image space: the queries at the start, and after each layer."""
    heatmaps: Tensor | None
    """With ``start="lifted"``, ``[B, 34, h, w]``: logits of keypoints, then their depths."""


class DeFormer(nn.Module):
    """From a crop around a person to their mesh. The defaults are the paper's ResNet-50 model.

    Args:
        body: By default the bundled one.
        vertices: How many are queries; ``None`` for all. ``sampling`` is for :meth:`Body.coarsen`.
        backbone: A timm name, the arguments of a :class:`~meshgraph.models.Backbone`, or a
            :class:`PoseFrontEnd`. Its ``levels`` are Table 3's switch.
        channels: The decoder's width, with its ``heads``, ``layers``, sampling ``points``, the
            width of its ``feedforward`` blocks, and ``dropout``.
        top_down: With ``global_level`` and ``stages``, for the :class:`FeaturePyramid`.
        queries: ``"learned"`` content and positions; or ``"template"``, for the backbone's global
            features and an MLP of the template's coordinates.
        start: The initial coordinates: the ``"template"``, one ``"point"``, ``"learned"`` from the
            position embeddings, or ``"lifted"`` from heatmaps by ``lifter``.
        self_attention: ``"sparse"`` or ``"full"`` (Table 6).
        cross_attention: ``"deformable"``, ``"bilinear"`` or ``"full"`` (Table 5).
        upsampler: The paper's ``"linear"`` one, or the ``"compact"`` one.
        smoothing: Iterations of Taubin smoothing.
        size: The side of the crops in pixels, and ``margin`` that in long sides of a person's box.

    Shapes:
        RGB ``[B, 3, H, W]``, as bytes or from 0 to 1, gives :class:`Meshes`.

    Example:
        >>> model = DeFormer(backbone="resnet18", upsampler="compact")
        >>> model(torch.rand(2, 3, 64, 64)).vertices.shape
        torch.Size([2, 13718, 3])
    """

    def __init__(
        self,
        body: Body | tuple[Skeleton, Template] | None = None,
        vertices: int | None = 431,
        backbone: str | Mapping[str, Any] | PoseFrontEnd = RESNET,
        channels: int = 256,
        heads: int = 8,
        layers: int = 3,
        points: int = 4,
        feedforward: int = 1024,
        dropout: float = 0.1,
        top_down: bool = False,
        global_level: bool = True,
        stages: int = 0,
        queries: str = "learned",
        start: str = "template",
        lifter: Lifter | Mapping[str, Any] | None = None,
        self_attention: str = "sparse",
        cross_attention: str = "deformable",
        upsampler: str = "linear",
        smoothing: int = 10,
        size: int = 224,
        margin: float = 1.2,
        sampling: str | os.PathLike[str] | None = None,
    ) -> None:
        config = {
            k: v for k, v in locals().items() if k not in ("self", "body", "sampling", "__class__")
        }
        super().__init__()
        for name, choices in _CHOICES.items():
            if config[name] not in choices:
                raise ValueError(f"{name} must be one of {choices}, got {config[name]!r}")
        if (start == "lifted") != (lifter is not None) or layers < 1:
            raise ValueError("layers must be positive, and a lifter goes with start='lifted'")
        if not isinstance(body, tuple):
            body = (body or Body.default()).to("cpu", torch.float32)
            whole = vertices is None or vertices == len(body.vertices)
            coarse = body if whole else body.coarsen(vertices or 0, sampling)
            body = (
                body.skeleton,
                Template(bake(body, coarse, start == "lifted" or upsampler == "compact")),
            )
        self.skeleton, self.template = body
        self.size, self.margin, self.start = size, margin, start
        self.hips = [i for i, name in enumerate(self.skeleton.names) if name.endswith("_hip")] or [
            0
        ]

        self.backbone: Any = _backbone(backbone)
        if cross_attention == "full":  # as in FastMETRO, it sees the coarsest map alone
            self.pyramid = FeaturePyramid(
                self.backbone.channels[-1:], channels, False, False, False, stages
            )
        else:
            plain = len(self.backbone.channels) == 1 and self.backbone.strides[0] <= 16
            self.pyramid = FeaturePyramid(
                self.backbone.channels, channels, top_down, plain, global_level, stages
            )
        count, learned = len(self.template.nodes), queries == "learned"
        self.content = (
            nn.Embedding(count, channels) if learned else MLP(channels, channels, channels)
        )
        self.position = nn.Embedding(count, channels) if learned else MLP(3, channels, channels)
        self.lifted = (
            None
            if lifter is None
            else LiftedStart(channels, layers, lifter, self.template, self.skeleton)
        )
        self.guess = MLP(channels, channels, 3) if start == "learned" else None
        options = (
            channels,
            heads,
            self.pyramid.levels,
            points,
            feedforward,
            dropout,
            self_attention,
            cross_attention,
        )
        self.layers = nn.ModuleList(DecoderLayer(*options) for _ in range(layers))
        self.upsampler = _UPSAMPLERS[upsampler](self.template, smoothing)
        self.scale = ScaleEstimator(self.template)
        self.config = config | {
            "backbone": self.backbone.config,
            "lifter": self.lifted and self.lifted.lifter.config,
        }

    def _queries(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        if isinstance(self.content, nn.Embedding):
            content, pos = self.content.weight[None], self.position.weight
        else:
            content, pos = (
                self.content(maps[-1].mean((2, 3)))[:, None],
                self.position(4 * self.template.nodes),
            )
        return content.expand(len(maps[0]), len(pos), -1), pos  # type: ignore[arg-type,return-value]

    def _fixed_start(self, pos: Tensor) -> Tensor:
        rest, middle = self.template.nodes, self.template.nodes.new_tensor([0.5, 0.5, 0])
        if self.guess is not None:
            return self.guess(pos).to(rest).sigmoid() - 0.5 + middle
        low, high = rest.aminmax(dim=0)
        facing = (
            (rest - (low + high) / 2)
            * rest.new_tensor([1, -1, -1])
            / (self.margin * (high - low).max())
        )
        return middle + facing * (self.start == "template")

    def decode(self, maps: Sequence[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        """From the pyramid's maps to :attr:`Meshes.nodes` and :attr:`Meshes.heatmaps`."""
        (x, pos), heatmaps = self._queries(maps), None
        if self.lifted is None:
            nodes = self._fixed_start(pos).expand(len(x), -1, -1)
        else:
            nodes, cues, heatmaps = self.lifted(maps[0], self.template)
        steps = [nodes]
        for index, layer in enumerate(self.layers):
            run = functools.partial(
                layer, nodes=nodes, pos=pos, graph=self.template.edge_index, maps=maps
            )
            x, moves = (
                run(x) if self.lifted is None else self.lifted.step(index, run, x, nodes, cues)
            )
            steps.append(nodes + moves)
            nodes = steps[-1].detach()  # as in Deformable DETR; each layer has a loss of its own
        return steps, heatmaps

    def densify(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """From queries in image space to the first five fields of :class:`Meshes`."""
        template = self.template
        with torch.autocast(nodes.device.type, enabled=False):
            dense, scale = (
                self.upsampler(template.split(nodes)[1], template),
                self.scale(nodes, template),
            )
            joints = template.regressor @ dense
            origin, metres = joints[:, self.hips].mean(1, keepdim=True), scale[:, None, None]
            known = template.keypoints.any(1, keepdim=True)
            keypoints = (template.keypoints @ dense)[..., :2].where(known, torch.nan)
            return (
                (dense - origin) * metres,
                (joints - origin) * metres,
                keypoints,
                scale,
                origin[:, 0],
            )

    def forward(self, images: Tensor | Sequence[Tensor]) -> Meshes:
        """``images`` may be the backbone's maps of them."""
        maps = self.backbone(images) if isinstance(images, Tensor) else images
        if not torch.is_autocast_enabled(maps[0].device.type):
            maps = [x.to(self.template.nodes.dtype) for x in maps]
        steps, heatmaps = self.decode(self.pyramid(maps))
        return Meshes(*self.densify(steps[-1]), steps, heatmaps)


def _backbone(given: str | Mapping[str, Any] | PoseFrontEnd) -> Any:
    if isinstance(given, str):
        return Backbone(given)
    if isinstance(given, Mapping):
        return PoseFrontEnd(**given) if "machine" in given else Backbone(**given)
    return given
