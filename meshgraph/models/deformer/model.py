"""The whole of DeFormer."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.graphs import Body, Skeleton
from meshgraph.models.backbones.timm_backbone import Backbone
from meshgraph.models.deformer.decoder import DecoderLayer
from meshgraph.models.deformer.dense import CompactUpsampler, LinearUpsampler, ScaleEstimator
from meshgraph.models.deformer.front_end import PoseFrontEnd
from meshgraph.models.deformer.image_space import COORDINATE_GAIN, CROP_CENTRE, place_in_crop
from meshgraph.models.deformer.lifted_start import LiftedStart
from meshgraph.models.deformer.mlp import MLP
from meshgraph.models.deformer.pyramid import FeaturePyramid
from meshgraph.models.deformer.results import Decoded, DenseMeshes, Meshes
from meshgraph.models.deformer.template import Template, bake
from meshgraph.models.lifting.lifter import Lifter

RESNET = {"name": "resnet50.a1_in1k", "levels": [1, 2, 3, 4]}
_QUERIES = ("learned", "template")
_STARTS = ("template", "point", "learned", "lifted")
_UPSAMPLERS = {"linear": LinearUpsampler, "compact": CompactUpsampler}
_MAX_VIT_STRIDE = 16  # a backbone with one map of up to this stride counts as a plain ViT


class DeFormer(nn.Module):
    """From a crop around a person to their mesh. The defaults are the paper's ResNet-50 model.

    Args:
        body: By default the bundled one. A checkpoint gives its own, as a skeleton and a template.
        vertices: How many vertices are queries; ``None`` for all.
        backbone: A timm name, the arguments of a :class:`~meshgraph.models.Backbone`, or a
            :class:`PoseFrontEnd`. Its ``levels`` choose the feature maps, as in Table 3.
        channels: The decoder's width.
        heads: The number of attention heads.
        layers: The number of decoder layers.
        points: Sampling points of the deformable attention, for each head and level.
        feedforward: The hidden width of the feed-forward blocks.
        dropout: The decoder's dropout rate.
        top_down: Passed to the :class:`FeaturePyramid`, as are ``global_level`` and ``stages``.
        queries: ``"learned"`` content and positions; or ``"template"``, for the backbone's global
            features and an MLP of the template's coordinates.
        start: The initial coordinates: the ``"template"``, one ``"point"``, ``"learned"`` from the
            position embeddings, or ``"lifted"`` from heatmaps by ``lifter``.
        self_attention: ``"sparse"`` or ``"full"`` (Table 6).
        cross_attention: ``"deformable"``, ``"bilinear"`` or ``"full"`` (Table 5).
        upsampler: The paper's ``"linear"`` one, or the ``"compact"`` one.
        smoothing: Iterations of Taubin smoothing.
        size: The side of the crops in pixels.
        margin: A crop's side divided by the longer side of the person's box.
        sampling: Passed to :meth:`Body.coarsen`.

    Shapes:
        RGB ``[B, 3, H, W]``, uint8 or from 0 to 1, gives :class:`Meshes`.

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
        super().__init__()
        _check_choice("queries", queries, _QUERIES)
        _check_choice("start", start, _STARTS)
        _check_choice("upsampler", upsampler, tuple(_UPSAMPLERS))
        if layers < 1 or (start == "lifted") != (lifter is not None):
            raise ValueError("layers must be positive, and a lifter goes with start='lifted'")
        self.size = size
        self.margin = margin
        self.start = start

        if not isinstance(body, tuple):
            reposable = start == "lifted" or upsampler == "compact"
            body = _prepare_body(body or Body.default(), vertices, sampling, reposable)
        self.skeleton, self.template = body
        hips = [index for index, name in enumerate(self.skeleton.names) if name.endswith("_hip")]
        self.hips = hips or [0]  # without hips, the first joint is the origin

        self.backbone: Any = _build_backbone(backbone)
        backbone_channels = self.backbone.channels
        if cross_attention == "full":  # as in FastMETRO, it sees the coarsest map alone
            self.pyramid = FeaturePyramid(backbone_channels[-1:], channels, stages=stages)
        else:
            is_plain_vit = (
                len(backbone_channels) == 1 and self.backbone.strides[0] <= _MAX_VIT_STRIDE
            )
            self.pyramid = FeaturePyramid(
                backbone_channels,
                channels,
                top_down=top_down,
                spread=is_plain_vit,
                global_level=global_level,
                stages=stages,
            )

        self.content: nn.Embedding | MLP
        self.position: nn.Embedding | MLP
        if queries == "learned":
            self.content = nn.Embedding(len(self.template.nodes), channels)
            self.position = nn.Embedding(len(self.template.nodes), channels)
        else:
            self.content = MLP(channels, channels, channels)
            self.position = MLP(3, channels, channels)

        self.lifted: LiftedStart | None = None
        if lifter is not None:
            self.lifted = LiftedStart(channels, layers, lifter, self.template, self.skeleton)
        self.guess = MLP(channels, channels, 3) if start == "learned" else None

        self.layers = nn.ModuleList(
            DecoderLayer(
                channels=channels,
                heads=heads,
                levels=self.pyramid.levels,
                points=points,
                feedforward=feedforward,
                dropout=dropout,
                self_attention=self_attention,
                cross_attention=cross_attention,
            )
            for _ in range(layers)
        )
        self.upsampler = _UPSAMPLERS[upsampler](self.template, smoothing)
        self.scale = ScaleEstimator(self.template)

        # What a checkpoint stores to build the model again. The body is in the state dict.
        self.config = {
            "vertices": vertices,
            "backbone": self.backbone.config,
            "channels": channels,
            "heads": heads,
            "layers": layers,
            "points": points,
            "feedforward": feedforward,
            "dropout": dropout,
            "top_down": top_down,
            "global_level": global_level,
            "stages": stages,
            "queries": queries,
            "start": start,
            "lifter": None if self.lifted is None else self.lifted.lifter.config,
            "self_attention": self_attention,
            "cross_attention": cross_attention,
            "upsampler": upsampler,
            "smoothing": smoothing,
            "size": size,
            "margin": margin,
        }

    def forward(self, images: Tensor | Sequence[Tensor]) -> Meshes:
        """Takes images, or the backbone's feature maps if those are already computed."""
        maps = self.backbone(images) if isinstance(images, Tensor) else images
        if not torch.is_autocast_enabled(maps[0].device.type):
            maps = [level.to(self.template.nodes.dtype) for level in maps]

        decoded = self.decode(self.pyramid(maps))
        dense = self.densify(decoded.nodes[-1])
        return Meshes(*dense, nodes=decoded.nodes, heatmaps=decoded.heatmaps)

    def decode(self, maps: Sequence[Tensor]) -> Decoded:
        """From the pyramid's maps to :attr:`Meshes.nodes` and :attr:`Meshes.heatmaps`."""
        x, pos = self._queries(maps)
        if self.lifted is None:
            nodes = self._fixed_start(pos).expand(len(x), -1, -1)
            heatmaps = None
        else:
            nodes, peaks, heatmaps = self.lifted(maps[0], self.template)

        edge_index = self.template.edge_index
        trajectory = [nodes]
        for index, layer in enumerate(self.layers):
            if self.lifted is None:
                x, displacements = layer(x, nodes, pos, edge_index, maps)
            else:
                x = self.lifted.add_cues(index, x, nodes, peaks)
                x, displacements = layer(x, nodes, pos, edge_index, maps)
                displacements = self.lifted.move_with_joints(index, displacements, nodes, peaks)
            trajectory.append(nodes + displacements)
            # As in Deformable DETR, each layer has a loss of its own, so no gradient passes from
            # one layer to the one before through the coordinates.
            nodes = trajectory[-1].detach()
        return Decoded(trajectory, heatmaps)

    def densify(self, nodes: Tensor) -> DenseMeshes:
        """From queries ``[B, Q, 3]`` in image space to dense meshes in metres."""
        template = self.template
        with torch.autocast(nodes.device.type, enabled=False):
            vertices = self.upsampler(template.split(nodes).vertices, template)
            scale = self.scale(nodes, template)
            joints = template.regressor @ vertices
            origin = joints[:, self.hips].mean(1, keepdim=True)
            metres_per_unit = scale[:, None, None]

            body_has_keypoint = template.keypoints.any(1, keepdim=True)
            keypoints = (template.keypoints @ vertices)[..., :2]
            keypoints = keypoints.where(body_has_keypoint, torch.nan)
            return DenseMeshes(
                vertices=(vertices - origin) * metres_per_unit,
                joints=(joints - origin) * metres_per_unit,
                keypoints=keypoints,
                scale=scale,
                origin=origin[:, 0],
            )

    def _queries(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The queries' initial features ``[B, Q, D]``, and their position embeddings ``[Q, D]``."""
        if isinstance(self.content, nn.Embedding) and isinstance(self.position, nn.Embedding):
            content = self.content.weight[None]
            pos = self.position.weight
        else:
            global_features = maps[-1].mean((2, 3))
            content = self.content(global_features)[:, None]
            pos = self.position(COORDINATE_GAIN * self.template.nodes)
        return content.expand(len(maps[0]), len(pos), -1), pos

    def _fixed_start(self, pos: Tensor) -> Tensor:
        """``[Q, 3]``: the initial coordinates, for those starts that do not depend on the image."""
        rest = self.template.nodes
        if self.start == "template":
            return place_in_crop(rest, self.margin)

        centre = rest.new_tensor(CROP_CENTRE)
        if self.guess is None:  # start == "point"
            return centre.repeat(len(rest), 1)
        offsets = self.guess(pos).to(rest).sigmoid() - 0.5
        return offsets + centre


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got {value!r}")


def _prepare_body(
    body: Body, vertices: int | None, sampling: str | os.PathLike[str] | None, reposable: bool
) -> tuple[Skeleton, Template]:
    body = body.to("cpu", torch.float32)
    if vertices is None or vertices == len(body.vertices):
        coarse = body
    else:
        coarse = body.coarsen(vertices, sampling)
    return body.skeleton, Template(bake(body, coarse, reposable))


def _build_backbone(backbone: str | Mapping[str, Any] | PoseFrontEnd) -> Backbone | PoseFrontEnd:
    if isinstance(backbone, str):
        return Backbone(backbone)
    if not isinstance(backbone, Mapping):
        return backbone
    if "machine" in backbone:
        return PoseFrontEnd(**backbone)
    return Backbone(**backbone)
