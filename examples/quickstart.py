"""Trains a small attention GNN to denoise a mesh, and compares its speed with PyG's layer.

python examples/quickstart.py [MESH.obj] [-o quickstart.png]
"""

import argparse
import statistics
import time
from pathlib import Path

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import TransformerConv
from torch_geometric.utils import scatter
from tqdm import trange

from meshgraph.geometry import decimate, taubin_smooth, vertex_normals
from meshgraph.graphs import Body, mesh_graph
from meshgraph.io import read_mesh
from meshgraph.nn import SparseTransformerConv
from meshgraph.viz.mesh import save_mesh_panels

MOST_VERTICES = 15_000  # a larger mesh is decimated, to stay within a minute
NOISE = 0.2  # as a share of the length of a vertex's edges


class Denoiser(nn.Module):
    """Predicts how to move each vertex, from where it lies among its neighbours."""

    def __init__(self, conv: type[TransformerConv], width: int = 64, heads: int = 4) -> None:
        super().__init__()
        self.encode, self.decode = nn.Linear(8, width), nn.Linear(width, 4)
        self.convs = nn.ModuleList(conv(width, width // heads, heads) for _ in range(3))

    def forward(self, pos: Tensor, mesh: Data) -> Tensor:
        source, target = mesh.edge_index
        edges, normal = pos[source] - pos[target], vertex_normals(pos, mesh.face.T)
        size = scatter(edges.norm(dim=1, keepdim=True), target, 0, len(pos), "mean")
        pull = scatter(edges, target, 0, len(pos), "mean") / size.clamp(min=1e-20)
        height = (pull * normal).sum(1, keepdim=True)
        x = self.encode(4 * torch.cat([pull, height, height.abs(), normal / 4], 1))
        for conv in self.convs:
            x = x + conv(x.relu(), mesh.edge_index)
        shift, lift = self.decode(x).split(3, 1)
        return pos + 0.1 * size * (shift + lift * normal)


def load(path: Path | None) -> Data:
    mesh = Body.default().mesh() if path is None else read_mesh(path, weld=True)
    if mesh.num_nodes > MOST_VERTICES:
        level = decimate(mesh.pos, mesh.face.T, MOST_VERTICES)
        mesh = mesh_graph(level.down(mesh.pos), level.faces)
    lengths = (mesh.pos[mesh.edge_index[0]] - mesh.pos[mesh.edge_index[1]]).norm(
        dim=1, keepdim=True
    )
    mesh.spacing = scatter(lengths, mesh.edge_index[1], 0, mesh.num_nodes, "mean")
    return mesh


def add_noise(mesh: Data) -> Tensor:
    return mesh.pos + NOISE * mesh.spacing * torch.randn_like(mesh.pos)


def error(pos: Tensor, mesh: Data) -> Tensor:
    """The mean distance to the true vertices, as a share of their edges' length."""
    return ((pos - mesh.pos) / mesh.spacing.clamp(min=1e-20)).norm(dim=1).mean()


def step_seconds(net: Denoiser, mesh: Data) -> float:
    noisy, start = add_noise(mesh), time.perf_counter()
    error(net(noisy, mesh), mesh).backward()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "mesh", nargs="?", type=Path, help="OBJ, PLY or GLB; the bundled body by default"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("quickstart.png"))
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    if args.output.suffix.lower() != ".png" or args.steps < 10:
        parser.error("the output must be a .png file, and there must be at least 10 steps")
    try:
        mesh = load(args.mesh)
    except (OSError, ValueError) as problem:
        parser.exit(1, f"error: {problem}\n")

    torch.manual_seed(0)
    net = Denoiser(SparseTransformerConv)
    optimizer = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=args.steps)
    for _ in (bar := trange(args.steps, desc="training")):
        optimizer.zero_grad()
        loss = error(net(add_noise(mesh), mesh), mesh)
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(error=f"{loss.item():.3f}", refresh=False)

    stock = Denoiser(TransformerConv)
    stock.load_state_dict(net.state_dict())
    times = [[step_seconds(model, mesh) for model in (net, stock)] for _ in range(5)]
    ours, theirs = (1e3 * statistics.median(column) for column in zip(*times, strict=True))
    print(
        f"Training step on {mesh.num_nodes:,} vertices: meshgraph {ours:.1f} ms, "
        f"PyG {theirs:.1f} ms ({theirs / ours:.1f}x)"
    )

    noisy = add_noise(mesh)
    with torch.no_grad():
        results = {
            "noisy": noisy,
            "Taubin smoothing": taubin_smooth(noisy, mesh.face.T, 1),
            "GNN": net(noisy, mesh),
        }
    panels = {f"{name}: error {error(pos, mesh):.3f}": pos for name, pos in results.items()}
    print("On fresh noise, in edge lengths:", "; ".join(panels))
    save_mesh_panels(args.output, panels | {"original": mesh.pos}, mesh.face.T)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
