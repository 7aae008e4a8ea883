"""Everything else that users call, on a usual input and one ten times as large, beside a peer or
floor.
"""

import copy
import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trimesh
from PIL import Image
from scipy.sparse import csgraph
from torch import nn
from torch_geometric.nn import GAT
from torch_geometric.transforms import FaceToEdge
from torch_geometric.utils import get_mesh_laplacian, to_scipy_sparse_matrix

import meshgraph
from benchmarks.harness import beside
from examples.lift_keypoints import walking_keypoints
from examples.walking_film import to_pixels, walking_frames
from meshgraph import datasets, geometry, graphs, models
from meshgraph import io as files
from meshgraph import nn as layers
from meshgraph.geometry.raster import rasterize
from meshgraph.io.video import write_video
from meshgraph.pipelines.motion import lift_track
from meshgraph.pipelines.rotation_fitting import fit_animation

Entry = tuple[str, str, Callable[[], Any], str, Callable[[], Any]]
"""What is called, on what, the call, what it is set beside, and that call."""


def _python(*words: Any) -> Callable[[], Any]:
    return lambda: subprocess.check_output(
        [sys.executable, *map(str, words)], stderr=subprocess.DEVNULL
    )


def _products(module: nn.Module, rows: int) -> Callable[[], Any]:
    """The module's weight matrices on that many rows, by PyTorch."""
    weights = [
        p.flatten(1)
        for name, p in module.named_parameters()
        if name.endswith("weight") and p.dim() > 1
    ]
    weights = [w if w.shape[0] > 8 else w.T for w in weights]
    inputs = [torch.randn(rows, w.shape[0]) for w in weights]
    return lambda: [x @ w for x, w in zip(inputs, weights, strict=True)]


def _layers(scale: int) -> Iterator[Entry]:
    graph, bones = (
        graphs.Body.default().coarsen(1200 * scale).attention_graph(),
        graphs.Skeleton.named("h36m16").edge_index,
    )
    x, poses, floor = (
        torch.randn(2, graph.num_nodes, 192),
        torch.randn(100 * scale, 16, 128),
        "its products",
    )
    maps, nodes = (
        [torch.randn(2, side, side, 192).movedim(-1, 1) for side in (28, 14, 7)],
        f"2 x {graph.num_nodes:,} nodes",
    )
    points, image = torch.rand(*x.shape[:2], 2), torch.randn(scale, 128, 40, 30)
    for layer, size, args in (
        (layers.BodySparseAttention(192, 6), nodes, (x, graph.edge_index)),
        (layers.DeformableMeshAttention(192, 6, 3), nodes, (x, points, maps)),
        (layers.SemanticGraphConv(128, 128, bones), f"{len(poses):,} poses", (poses,)),
        (layers.SemanticGraphAttention(128, bones), f"{len(poses):,} poses", (poses,)),
        (models.SemGCN("h36m16").eval(), f"{len(poses):,} poses", (poses[..., :2],)),
    ):
        yield (
            type(layer).__name__,
            size,
            lambda f=layer, a=args: f(*a),
            floor,
            _products(layer, args[0].shape[:2].numel()),
        )
    conv = nn.Conv2d(128, 128, 3, padding=1)
    for layer in (
        layers.factorize(conv, 1 / 3),
        layers.AttentionAugmentedConv2d(128, 128, downsample=2),
    ):
        yield (
            type(layer).__name__,
            f"{scale} x 40 x 30",
            lambda f=layer: f(image),
            "Conv2d",
            lambda: conv(image),
        )
    stack, gat = (
        nn.Sequential(*(nn.Conv2d(96, 96, 3) for _ in range(scale))),
        GAT(64, 64, 3 * scale),
    )

    def svds() -> Any:
        return [
            torch.linalg.svd(c.weight.movedim(m, 0).flatten(1).double(), False)
            for c in stack
            for m in (0, 1)
        ]

    yield (
        "factorize",
        f"{scale} x 96 channels",
        lambda: layers.factorize(stack, 0.3),
        "two SVDs a layer",
        svds,
    )
    yield (
        "accelerate",
        f"{3 * scale} layers",
        lambda: layers.accelerate(gat, False),
        "deepcopy",
        lambda: copy.deepcopy(gat),
    )


def _meshes(scale: int, folder: Path) -> Iterator[Entry]:
    ball = trimesh.creation.torus(1, 0.3, major_sections=70 * scale, minor_sections=100)
    vertices, faces, size = (
        torch.tensor(ball.vertices).float(),
        torch.tensor(ball.faces),
        f"{len(ball.vertices):,} vertices",
    )
    mesh, body = graphs.mesh_graph(vertices, faces), graphs.Body.default()
    matrix, turns = (
        to_scipy_sparse_matrix(mesh.edge_index).tocsr(),
        0.2 * torch.randn(8 * scale, 31, 3),
    )
    yield (
        "MeshToGraph",
        size,
        lambda: graphs.MeshToGraph()(mesh),
        "PyG's FaceToEdge",
        lambda: FaceToEdge(False)(mesh),
    )
    yield (
        "ReorderNodes",
        size,
        lambda: graphs.ReorderNodes("rcm")(mesh),
        "SciPy's order alone",
        lambda: csgraph.reverse_cuthill_mckee(matrix),
    )
    yield (
        "cotangent_laplacian",
        size,
        lambda: geometry.cotangent_laplacian(vertices, faces),
        "PyG",
        lambda: get_mesh_laplacian(vertices, faces.T),
    )
    yield (
        "taubin_smooth",
        size,
        lambda: geometry.taubin_smooth(vertices, faces),
        "trimesh",
        lambda: trimesh.smoothing.filter_taubin(ball.copy(), iterations=20),
    )
    yield (
        "decimate",
        size,
        lambda: geometry.decimate(vertices, faces, 500),
        "its edges alone",
        lambda: geometry.mesh_edges(faces, len(vertices)),
    )
    yield (
        "rasterize",
        size,
        lambda: rasterize(190 * vertices + 256, faces, vertices, 512, 512),
        "gathering corners",
        lambda: vertices[faces],
    )
    yield (
        "Body.pose",
        f"{len(turns)} poses",
        lambda: body.pose(turns),
        "its product",
        lambda: torch.ones(12 * len(turns), 31) @ body.rig.skinning.T,
    )
    for kind in ("obj", "ply", "glb"):
        path = folder / f"mesh.{kind}"
        yield (
            f"write_mesh, {kind}",
            size,
            lambda p=path: files.write_mesh(p, mesh),
            "trimesh",
            lambda k=kind: ball.export(folder / f"theirs.{k}"),
        )
        yield (
            f"read_mesh, {kind}",
            size,
            lambda p=path: files.read_mesh(p),
            "trimesh, no edges",
            lambda p=path: trimesh.load(p, process=False),
        )


def _motions(scale: int, folder: Path) -> Iterator[Entry]:
    import pybvh

    walk, size = to_pixels(walking_keypoints()), f"{900 * scale:,} frames"
    track = np.tile(
        nn.functional.pad(torch.cat([walk, walk.flip(0)])[..., :2], (0, 1), value=1).numpy(),
        (5 * scale, 1, 1),
    )
    (clip := folder / "clip.json").write_text(
        json.dumps([{"image_id": t, "keypoints": p.ravel().tolist()} for t, p in enumerate(track)])
    )
    yield (
        "read_keypoints",
        size,
        lambda: files.read_keypoints(clip),
        "json.loads",
        lambda: json.loads(clip.read_bytes()),
    )
    yield "lift_track", size, lambda: lift_track(track), "lift", lambda: meshgraph.lift(track)
    world, bvh = torch.from_numpy(lift_track(track).world), folder / "bvh" / "clip.bvh"
    animation, numbers = fit_animation(world), np.random.default_rng(0).random((len(track), 69))
    yield (
        "fit_animation",
        size,
        lambda: fit_animation(world),
        "its forward kinematics",
        animation.positions,
    )
    yield (
        "write_bvh",
        size,
        lambda: files.write_bvh(bvh, animation),
        "np.savetxt",
        lambda: np.savetxt(io.BytesIO(), numbers, "%.4f"),
    )
    yield "read_bvh", size, lambda: files.read_bvh(bvh), "pybvh", lambda: pybvh.read_bvh_file(bvh)
    data, lifter = (
        datasets.MocapPoses(bvh.parent, augment=0.3),
        models.Lifter(context=[384, 5], channels=64).eval(),
    )
    batch = torch.rand(200 * scale, 17, 3)
    yield (
        "MocapPoses.batch",
        f"{len(batch):,} poses",
        lambda: data.batch(0, 1, len(batch)),
        "the lifter's forward",
        lambda: lifter(batch),
    )


def _pictures(scale: int, folder: Path) -> Iterator[Entry]:
    import av

    frames, photo = list(walking_frames()), folder / "photos" / "a.jpg"
    photo.parent.mkdir()
    side = round(1200 * scale**0.5)
    frames[45].resize((side, side * 3 // 4)).save(big := folder / "big.jpg")
    yield (
        "read_image",
        f"{side:,} pixels wide",
        lambda: files.read_image(big),
        "Pillow",
        lambda: Image.open(big).load(),
    )
    write_video(film := folder / "film.mp4", frames[:30] * scale, 30)

    def decode() -> Any:
        return [
            None for frame in av.open(film).decode(video=0) if frame.to_ndarray(format="rgb24").size
        ]

    yield (
        "Video.frames",
        f"{30 * scale} frames",
        lambda: [None for _ in files.Video(film).frames()],
        "PyAV",
        decode,
    )

    frames[45].save(photo)
    points = (
        nn.functional.pad(to_pixels(walking_keypoints()[45])[:, :2], (0, 1), value=2)
        .flatten()
        .tolist()
    )
    ids = range(1000 * scale)
    labels = {
        "images": [{"id": i, "file_name": photo.name, "height": 360} for i in ids],
        "annotations": [
            {"image_id": i, "category_id": 1, "keypoints": points, "bbox": [260, 55, 130, 260]}
            for i in ids
        ],
        "categories": [{"id": 1, "keypoints": graphs.Skeleton.named("coco17").names}],
    }
    (listing := folder / "photos.json").write_text(json.dumps(labels))
    yield (
        "read_coco",
        f"{len(ids):,} photos",
        lambda: datasets.read_coco(photo.parent),
        "json.loads",
        lambda: json.loads(listing.read_bytes()),
    )
    body, count = graphs.Body.default(), 2 * scale
    for name, data in {
        "CocoPeople": datasets.CocoPeople(photo.parent),
        "MixedBodies, photos": datasets.MixedBodies({"a": datasets.CocoBodies(photo.parent)}, body),
        "MixedBodies, renders": datasets.MixedBodies(
            {"a": datasets.SyntheticBodies(body, folder / "bvh", photo.parent, vary=True)}, body
        ),
    }.items():
        yield (
            name,
            f"{count} samples",
            lambda d=data: d.batch(0, 1, count),
            "decoding as many",
            lambda: [Image.open(photo).load() for _ in range(count)],
        )


def _processes(folder: Path) -> Iterator[Entry]:
    pyg, photo = _python("-c", "import torch_geometric.nn"), folder / "photos" / "a.jpg"
    yield "import meshgraph.nn", "", _python("-c", "import meshgraph.nn"), "importing PyG", pyg
    yield (
        "meshgraph --help",
        "",
        _python("-m", "meshgraph", "--help"),
        "starting Python",
        _python("-c", ""),
    )
    for command in ("detect", "recover"):
        yield (
            f"meshgraph {command}",
            "one photo",
            _python("-m", "meshgraph", command, photo, "-o", folder / "out"),
            "importing PyG",
            pyg,
        )


def survey_rows(quick: bool) -> Iterator[dict[str, Any]]:
    for scale in [1] if quick else [1, 10]:
        with tempfile.TemporaryDirectory() as name:
            groups = [
                _layers(scale),
                *(group(scale, Path(name)) for group in (_meshes, _motions, _pictures)),
            ]
            for entries in groups + [_processes(Path(name))] * (scale == 10):
                for call, size, *rest in entries:
                    yield beside({"call": call, "input": size}, *rest)
