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

MAX_VERTICES = 15_000  # a larger mesh is decimated, to stay within a minute
NOISE = 0.2  # standard deviation, relative to the mean length of a vertex's edges


class Denoiser(nn.Module):
    """Predicts how to move each vertex, from where it lies among its neighbours."""

    def __init__(self, conv: type[TransformerConv], width: int = 64, heads: int = 4) -> None:
        super().__init__()
        self.encode = nn.Linear(8, width)
        self.decode = nn.Linear(width, 4)
        self.convs = nn.ModuleList(conv(width, width // heads, heads) for _ in range(3))

    def forward(self, pos: Tensor, mesh: Data) -> Tensor:
        edges = edge_vectors(pos, mesh)
        normal = vertex_normals(pos, mesh.face.T)
        spacing = mean_at_vertices(edges.norm(dim=1, keepdim=True), mesh)
        # The vector to the neighbours' centroid in edge lengths, and its normal component.
        to_centre = mean_at_vertices(edges, mesh) / spacing.clamp(min=1e-20)
        height = (to_centre * normal).sum(dim=1, keepdim=True)
        features = torch.cat([to_centre, height, height.abs(), normal / 4], dim=1)

        x = self.encode(4 * features)
        for conv in self.convs:
            x = x + conv(x.relu(), mesh.edge_index)
        shift, along_normal = self.decode(x).split([3, 1], dim=1)
        return pos + 0.1 * spacing * (shift + along_normal * normal)


def edge_vectors(pos: Tensor, mesh: Data) -> Tensor:
    """``[E, 3]``, from each edge's target to its source."""
    source, target = mesh.edge_index
    return pos[source] - pos[target]


def mean_at_vertices(edge_values: Tensor, mesh: Data) -> Tensor:
    """``[E, C] -> [N, C]``: the mean over the edges that end at each vertex."""
    _, target = mesh.edge_index
    return scatter(edge_values, target, dim_size=mesh.num_nodes, reduce="mean")


def load(path: Path | None) -> Data:
    """The mesh, with each vertex's mean edge length as ``spacing``."""
    mesh = Body.default().mesh() if path is None else read_mesh(path, weld=True)
    if mesh.num_nodes > MAX_VERTICES:
        level = decimate(mesh.pos, mesh.face.T, MAX_VERTICES)
        mesh = mesh_graph(level.down(mesh.pos), level.faces)
    edge_lengths = edge_vectors(mesh.pos, mesh).norm(dim=1, keepdim=True)
    mesh.spacing = mean_at_vertices(edge_lengths, mesh)
    return mesh


def add_noise(mesh: Data) -> Tensor:
    return mesh.pos + NOISE * mesh.spacing * torch.randn_like(mesh.pos)


def error(pos: Tensor, mesh: Data) -> Tensor:
    """The mean distance to the true vertices, as a share of their edges' length."""
    return ((pos - mesh.pos) / mesh.spacing.clamp(min=1e-20)).norm(dim=1).mean()


def train(net: Denoiser, mesh: Data, steps: int) -> None:
    optimizer = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1e-2, total_steps=steps)
    progress = trange(steps, desc="training")
    for _ in progress:
        optimizer.zero_grad()
        loss = error(net(add_noise(mesh), mesh), mesh)
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(error=f"{loss.item():.3f}", refresh=False)


def time_step(net: Denoiser, mesh: Data) -> float:
    """The milliseconds of one forward and backward pass."""
    noisy = add_noise(mesh)
    start = time.perf_counter()
    error(net(noisy, mesh), mesh).backward()
    return 1e3 * (time.perf_counter() - start)


def compare_speed(net: Denoiser, mesh: Data) -> None:
    stock = Denoiser(TransformerConv)
    stock.load_state_dict(net.state_dict())  # PyG's layer takes the same weights

    our_times = []
    pyg_times = []
    for _ in range(5):
        our_times.append(time_step(net, mesh))
        pyg_times.append(time_step(stock, mesh))
    our_ms = statistics.median(our_times)
    pyg_ms = statistics.median(pyg_times)
    print(
        f"Training step on {mesh.num_nodes:,} vertices: meshgraph {our_ms:.1f} ms, "
        f"PyG {pyg_ms:.1f} ms ({pyg_ms / our_ms:.1f}x)"
    )


@torch.no_grad()
def show_results(net: Denoiser, mesh: Data, path: Path) -> None:
    noisy = add_noise(mesh)
    results = {
        "noisy": noisy,
        "Taubin smoothing": taubin_smooth(noisy, mesh.face.T, iterations=1),
        "GNN": net(noisy, mesh),
    }
    panels = {f"{name}: error {error(pos, mesh):.3f}": pos for name, pos in results.items()}
    print("On fresh noise, in edge lengths:", "; ".join(panels))

    save_mesh_panels(path, panels | {"original": mesh.pos}, mesh.face.T)
    print(f"Saved {path}")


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
    train(net, mesh, args.steps)
    compare_speed(net, mesh)
    show_results(net, mesh, args.output)


if __name__ == "__main__":
    main()
