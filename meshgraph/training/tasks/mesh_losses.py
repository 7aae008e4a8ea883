"""The losses of DeFormer's section 4.4. Each is L1, over the samples that have its label."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.recovery.bodies import LABELS, Bodies
from meshgraph.geometry.cameras import to_image
from meshgraph.keypoints.part_maps import draw_maps
from meshgraph.models import DeFormer
from meshgraph.models.deformer import Meshes
from meshgraph.models.deformer.lifted_start import DEPTH_UNIT
from meshgraph.models.deformer.template import Template
from meshgraph.training.metrics import pa_mpjpe

_COCO = 17


def masked_l1(difference: Tensor, mask: Tensor) -> Tensor:
    """The mean L1 norm of ``[B, M, C]`` where ``mask`` ``[B, M]`` or ``[B, 1]`` is set; else 0."""
    mask = mask.to(difference.dtype).expand(difference.shape[:2])
    return (difference.abs().sum(-1) * mask).sum() / mask.sum().clamp(min=1)


def laplacian(vertices: Tensor, template: Template) -> Tensor:
    """The template's cotangent Laplacian of ``[B, n, 3]``."""
    source, target = template.laplacian_index
    rows = vertices.transpose(0, 1).flatten(1)
    summed = torch.zeros_like(rows).index_add(
        0, target, rows[source] * template.laplacian_weight[:, None]
    )
    return summed.unflatten(1, (-1, 3)).transpose(0, 1)


def true_joints(model: DeFormer, batch: Bodies) -> tuple[Tensor, Tensor]:
    """The model's joints in 2D ``[B, J, 3]`` and 3D ``[B, J, 4]``, each with a flag if known."""
    names = model.skeleton.names
    places = [LABELS.index(name) if name in LABELS.names else 0 for name in names]
    named = batch.joints.new_tensor([[name in LABELS.names] for name in names])
    flat, solid = batch.keypoints[:, places] * named, batch.joints[:, places] * named
    regressed = functional.pad(model.template.regressor @ batch.vertices, (0, 1), value=1)
    return flat, torch.where(solid[..., 3:] > 0, solid, regressed * batch.has_mesh[:, None, None])


def _map_losses(maps: Tensor, batch: Bodies) -> dict[str, Tensor]:
    (logits, depths), (height, width) = maps.float().chunk(2, 1), maps.shape[2:]
    points = (batch.keypoints[:, None, :_COCO].cpu() * torch.tensor([width, height, 1])).numpy()
    size, no_limbs = np.array([0.9 * width]), np.zeros((0, 2), np.int64)
    drawn = torch.from_numpy(
        np.stack([draw_maps(p, size, no_limbs, height, width) for p in points])
    ).to(maps.device)
    depth, known = (batch.joints[:, :_COCO, 2:] * batch.camera[:, None, :1])[
        ..., None, None
    ].unbind(2)
    counts, inside = drawn * (known > 0), drawn.amax((2, 3)) > 0.5
    shares = functional.normalize(drawn.flatten(2), p=1, dim=-1)
    surprise = -(shares * logits.flatten(2).log_softmax(-1)).sum(-1, keepdim=True)
    return {
        "heatmaps": functional.binary_cross_entropy_with_logits(logits, drawn),
        "peaks": masked_l1(surprise, inside),
        "depths": ((DEPTH_UNIT * depths - depth).abs() * counts).sum() / counts.sum().clamp(min=1),
    }


def mesh_losses(model: DeFormer, result: Meshes, batch: Bodies) -> dict[str, Tensor]:
    """The paper's ``vertices``, ``joints``, ``regressed``, ``flat`` and ``laplacian``.

    Image-space terms are means over the layers. ``edges`` is the error in edge lengths. With
    ``start="lifted"`` there are also ``heatmaps`` for each cell, ``peaks`` for the cross-entropy
    over a map's cells, ``depths``, ``aligned`` for PA-MPJPE, and ``anchor``, which holds the depth
    and local shape of a sample without 3D labels to the lifted body.
    """
    template, mesh, placed = model.template, batch.has_mesh[:, None], batch.camera[:, :1] > 0
    flat, solid = true_joints(model, batch)
    coarse = to_image(template.down(batch.vertices), batch.camera)
    joints, known = to_image(solid[..., :3], batch.camera), solid[..., 3] > 0
    marks = batch.keypoints[:, :_COCO]
    marked = marks[..., 2] * template.keypoints.any(1)
    terms: dict[str, Tensor] = {}

    def add(name: str, difference: Tensor, mask: Tensor, share: float = 1.0) -> None:
        terms[name] = terms.get(name, 0) + share * masked_l1(difference, mask)

    lengths, start = template.edge_lengths(coarse), template.split(result.nodes[0])[1]
    for nodes in result.nodes[1:]:
        (found, vertices), share = template.split(nodes), 1 / (len(result.nodes) - 1)
        own_lengths = template.edge_lengths(vertices)
        add("vertices", vertices - coarse, mesh & placed, share)
        add("joints", found - joints, known & placed, share)
        add("regressed", template.coarse_regressor @ vertices - joints, known & placed, share)
        add("flat", found[..., :2] - flat[..., :2], flat[..., 2], share)
        add("flat", (template.coarse_keypoints @ vertices - marks)[..., :2], marked, share)
        add("laplacian", laplacian(vertices - coarse, template), mesh & placed, share)
        add("edges", (own_lengths - lengths)[..., None], mesh & placed, share)
        if result.heatmaps is not None:
            free = ~known.any(1, keepdim=True)
            add("anchor", (vertices - start)[..., 2:] / 4, free, share)
            add("anchor", laplacian(vertices - start, template), free, share)
            add("anchor", 2 * (own_lengths - template.edge_lengths(start))[..., None], free, share)
            if (whole := known.all(1)).any():
                errors = pa_mpjpe(template.coarse_regressor @ vertices[whole], solid[whole, :, :3])
                terms["aligned"] = terms.get("aligned", 0) + share * errors.mean()

    found = template.split(result.nodes[-1])[0]
    found = (found - found[:, model.hips].mean(1, keepdim=True)) * result.scale[:, None, None]
    add("vertices", result.vertices - batch.vertices, mesh)
    add("joints", found - solid[..., :3], known)
    add("regressed", result.joints - solid[..., :3], known)
    if result.heatmaps is not None:
        terms |= _map_losses(result.heatmaps, batch)
    return terms
