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

_SEPARATORS = str.maketrans(',;"', "   ")

Graphs = list[tuple[Tensor, int]]
"""The edges and node count of one graph, or of a new one for each step."""


def _body(num_vertices: int) -> Graphs:
    return [(Body.default().coarsen(num_vertices).mesh().edge_index, num_vertices)]


def _batched(graphs: list[Data]) -> tuple[Tensor, int]:
    batch = Batch.from_data_list(graphs)
    return batch.edge_index, batch.num_nodes


def _bodies(count: int) -> Graphs:
    [(edge_index, num_nodes)] = _body(6890)
    return [_batched([Data(edge_index=edge_index, num_nodes=num_nodes)] * count)]


def _skeletons(count: int) -> Graphs:
    skeleton = Data(edge_index=Skeleton.named("h36m17").edge_index, num_nodes=17)
    return [_batched([skeleton] * count)]


def _molecule() -> Data:
    """A chain of 10 to 40 atoms, with branches and a few rings."""
    atoms = torch.arange(1, int(torch.randint(10, 41, ())))
    bonds = torch.stack([atoms, (atoms - torch.randint(1, 3, atoms.shape)).clamp(min=0)])
    rings = torch.stack([atoms[5::9], atoms[5::9] - 5])
    return Data(edge_index=to_undirected(torch.cat([bonds, rings], 1)), num_nodes=len(atoms) + 1)


def _molecules(count: int) -> Graphs:
    return [_batched([_molecule() for _ in range(count)]) for _ in range(8)]


def _point_cloud(num_points: int, neighbours: int = 16) -> Graphs:
    """The k-nearest-neighbour graph of points in no order, as a scanner gives them."""
    positions = torch.rand(num_points, 3).numpy()
    _, nearest = KDTree(positions).query(positions, neighbours + 1)
    sources = torch.from_numpy(nearest[:, 1:]).flatten()  # the nearest is the point itself
    targets = torch.arange(num_points).repeat_interleave(neighbours)
    return [(torch.stack([sources, targets]), num_points)]


def _power_law(num_nodes: int) -> Graphs:
    graph = nx.barabasi_albert_graph(num_nodes, 5, seed=0)
    return [(to_undirected(torch.tensor(list(graph.edges)).T), num_nodes)]


GRAPHS: dict[str, Callable[[], Graphs]] = {
    "one skeleton": functools.partial(_skeletons, 1),
    "body, 431": functools.partial(_body, 431),
    "body, 1,723": functools.partial(_body, 1723),
    "body, 6,890": functools.partial(_body, 6890),
    "body, 13,718": functools.partial(_body, 13718),
    "32 bodies": functools.partial(_bodies, 32),
    "256 skeletons": functools.partial(_skeletons, 256),
    "64 new molecules a step": functools.partial(_molecules, 64),
    "16 nearest neighbours": functools.partial(_point_cloud, 10_000),
    "power law": functools.partial(_power_law, 20_000),
    "torus": lambda: [(torus(1000), 1000 * 1000)],
}


def _parse_edge(line: str) -> list[int] | None:
    """The two whole numbers that a line starts with, if it does."""
    try:
        numbers = [float(word) for word in line.translate(_SEPARATORS).split()[:2]]
    except ValueError:
        return None
    if len(numbers) == 2 and all(number.is_integer() for number in numbers):
        return [int(number) for number in numbers]
    return None


def _is_blank_or_comment(line: str) -> bool:
    return line.translate(_SEPARATORS).strip()[:1] in ("", "#", "%")


def read_graph(path: Path) -> Graphs:
    """A mesh, or text with two node numbers on each line after any header. Edges go both ways."""
    if path.suffix.lower() in (".obj", ".ply", ".glb"):
        mesh = read_mesh(path)
        return [(mesh.edge_index, mesh.num_nodes)]
    with reading(path):
        rows: list[list[int]] = []
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            if edge := _parse_edge(line):
                rows.append(edge)
            elif rows and not _is_blank_or_comment(line):
                raise ValueError(f"line {number} does not start with two node numbers")
        if not rows:
            raise ValueError("no line starts with two node numbers")
    node_ids, edges = np.unique(rows, return_inverse=True)
    return [(to_undirected(torch.from_numpy(edges).view(-1, 2).T), len(node_ids))]
