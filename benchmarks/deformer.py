"""Cases for DeFormer, against the same network on masked SDPA and ``grid_sample``."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.attention import additive_mask
from benchmarks.deformable import grid_sample_attention
from benchmarks.harness import Case, Run, compiled
from meshgraph.graphs import Body
from meshgraph.models import DeFormer
from meshgraph.models.deformer.ablations import FullSelfAttention
from meshgraph.nn.fusion import projection
from meshgraph.nn.vision import deformable_mesh_attention

_HRNET = {"name": "hrnet_w48", "levels": [1, 2, 3, 4], "feature_location": ""}
_RESNET18 = {"name": "resnet18", "levels": [1, 2, 3, 4]}
_CROP_SIZE = (256, 192)
_NUM_JOINTS = 14


def _model(num_vertices: int, backbone: Any, device: torch.device) -> DeFormer:
    """At 6,890 vertices or fewer the body is of SMPL's size, as in the paper."""
    body = Body.default() if num_vertices > 6890 else Body.default().coarsen(6890)
    model = DeFormer(body, num_vertices, backbone, dropout=0.0)
    for layer in model.layers:  # as after training: queries move, and sample different places
        for lin in (
            layer.psi.second,
            layer.cross_attention.lin_offset,
            layer.cross_attention.lin_weight,
        ):
            torch.nn.init.normal_(lin.weight, std=0.02)
    return model.to(device).eval()


def _by_grid_sample(maps: list[Tensor], locations: Tensor, weights: Tensor, backend: str) -> Tensor:
    return grid_sample_attention(maps, locations, weights)


def _baseline(model: DeFormer, call: Callable[[DeFormer], Tensor], masked: bool = True) -> Run:
    """``call`` on the same parameters, with PyTorch's attention, sampling and linear layers."""
    baseline = copy.deepcopy(model, memo={id(p): p for p in model.parameters()})  # shared weights
    template = model.template
    mask = additive_mask(template.edge_index, len(template.nodes)) if masked else None
    for layer in baseline.layers:
        layer.self_attention.__class__ = FullSelfAttention
        layer.self_attention.mask = mask

    def run() -> Tensor:
        with (
            mock.patch.object(deformable_mesh_attention, "deformable_attention", _by_grid_sample),
            mock.patch.object(projection, "linear", torch.nn.functional.linear),
        ):
            return call(baseline)

    return run


def decoder_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    for num_vertices in [431] if quick else [431, 1723, 6890]:
        sizes = [(64, 48), (32, 24), (16, 12), (8, 6), (1, 1)]
        model = _model(num_vertices, _RESNET18, device)
        maps = [
            torch.randn(1, *size, 256, device=device).movedim(-1, 1).requires_grad_()
            for size in sizes
        ]

        def decode(net: DeFormer, maps: list[Tensor] = maps) -> Tensor:
            return torch.stack(net.decode(maps)[0][1:])

        contenders = {
            "meshgraph": lambda model=model, decode=decode: functools.partial(decode, model),
            "SDPA and grid_sample": functools.partial(_baseline, model, decode),
            "the same, compiled": lambda model=model, decode=decode: _baseline(
                model, compiled(decode)
            ),
        }
        if quick:
            del contenders["the same, compiled"]
        yield Case(
            {"queries": num_vertices + _NUM_JOINTS},
            contenders,
            leaves=[*maps, *model.layers.parameters()],
            tolerance=2e-2,
        )


def model_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    """The paper's Table 6, for one crop of 256 x 192."""
    for num_vertices in [431] if quick else [431, 1723, 6890]:
        model = _model(num_vertices, _RESNET18 if quick else _HRNET, device)
        image = torch.rand(1, 3, *_CROP_SIZE, device=device)

        def recover(net: DeFormer, image: Tensor = image) -> Tensor:
            result = net(image)
            return torch.cat([result.vertices, *result.nodes[1:]], 1)

        contenders = {
            "meshgraph": lambda model=model, recover=recover: functools.partial(recover, model),
            "SDPA and grid_sample": functools.partial(_baseline, model, recover),
            "full attention": functools.partial(_baseline, model, recover, masked=False),
        }
        yield Case(
            {"queries": num_vertices + _NUM_JOINTS},
            contenders,
            leaves=[*model.parameters()],
            tolerance=5e-2,
            other_networks=["full attention"],
        )
