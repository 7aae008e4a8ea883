"""The graphs that graph attention is compared on."""

import functools
from collections.abc import Callable
from pathlib import Path

import networkx as nx
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_undirected

from benchmarks.attention import torus
from meshgraph.graphs import Body, Skeleton
from meshgraph.io import read_mesh
from meshgraph.io.files import reading

Graphs = list[tuple[Tensor, int]]
"""The edges and node count of one graph, or of a new one for each step."""


def _body(vertices: int) -> Graphs:
    return [(Body.default().coarsen(vertices).mesh().edge_index, vertices)]


def _joined(graphs: list[Data]) -> tuple[Tensor, int]:
    batch = Batch.from_data_list(graphs)
    return batch.edge_index, batch.num_nodes


def _skeletons(count: int) -> Graphs:
    return [_joined([Data(edge_index=Skeleton.named("h36m17").edge_index, num_nodes=17)] * count)]


def _molecule() -> Data:
    """A chain of 10 to 40 atoms, with branches and a few rings."""
    atoms = torch.arange(1, int(torch.randint(10, 41, ())))
    bonds = torch.stack([atoms, (atoms - torch.randint(1, 3, atoms.shape)).clamp(min=0)])
    rings = torch.stack([atoms[5::9], atoms[5::9] - 5])
    return Data(edge_index=to_undirected(torch.cat([bonds, rings], 1)), num_nodes=len(atoms) + 1)


def _molecules(count: int) -> Graphs:
    return [_joined([_molecule() for _ in range(count)]) for _ in range(8)]


def _cloud(points: int, neighbours: int = 16) -> Graphs:
    """Points in no order, as a scanner gives them."""
    places = torch.rand(points, 3).numpy()
    sources = torch.from_numpy(KDTree(places).query(places, neighbours + 1)[1][:, 1:]).flatten()
    return [(torch.stack([sources, torch.arange(points).repeat_interleave(neighbours)]), points)]


def _power_law(nodes: int) -> Graphs:
    return [
        (
            to_undirected(torch.tensor(list(nx.barabasi_albert_graph(nodes, 5, seed=0).edges)).T),
            nodes,
        )
    ]


GRAPHS: dict[str, Callable[[], Graphs]] = {
    "one skeleton": functools.partial(_skeletons, 1),
    "body, 431": functools.partial(_body, 431),
    "body, 1,723": functools.partial(_body, 1723),
    "body, 6,890": functools.partial(_body, 6890),
    "body, 13,718": functools.partial(_body, 13718),
    "256 skeletons": functools.partial(_skeletons, 256),
    "64 new molecules a step": functools.partial(_molecules, 64),
    "16 nearest neighbours": functools.partial(_cloud, 10_000),
    "power law": functools.partial(_power_law, 20_000),
    "torus": lambda: [(torus(1000), 1000 * 1000)],
}


def read_graph(path: Path) -> Graphs:
    """A mesh, or a text file with two node names on each line. Its edges are taken both ways."""
    if path.suffix.lower() in (".obj", ".ply", ".glb"):
        mesh = read_mesh(path)
        return [(mesh.edge_index, mesh.num_nodes)]
    with reading(path):
        lines = path.read_text("utf-8-sig").translate(str.maketrans(",;", "  ")).splitlines()
        rows = [words[:2] for line in lines if (words := line.split()) and words[0][0] not in "#%"]
        if rows and not rows[0][0].isdigit() and rows[-1][0].isdigit():
            del rows[0]  # a header
        if not rows or min(map(len, rows)) < 2:
            raise ValueError("an edge list has two nodes on each line")
        ends = np.array(rows)
        names, ends = np.unique(
            ends.astype(int) if np.char.isdigit(ends).all() else ends, return_inverse=True
        )
    return [(to_undirected(torch.from_numpy(ends).view(-1, 2).T), len(names))]
