"""A tree of named joints."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from meshgraph.geometry.kinematics import parents_first
from meshgraph.graphs.layouts import DERIVED, LAYOUTS

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, init=False)
class Skeleton:
    """Joints by name, each with a parent. Left and right are the person's own.

    Args:
        names: The joints, in the order that arrays hold them.
        parents: Each joint's parent as an index, and -1 for the one root.

    Example:
        >>> skeleton = Skeleton.named("h36m16")
        >>> skeleton.names[skeleton.parents[skeleton.index("left_wrist")]]
        'left_elbow'
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]

    def __init__(self, names: Sequence[str], parents: Sequence[int]) -> None:
        object.__setattr__(self, "names", tuple(names))
        object.__setattr__(self, "parents", tuple(map(int, parents)))
        if len(names) != len(parents):
            raise ValueError(f"got {len(names)} names but {len(parents)} parents")
        if len(set(names)) != len(names):
            repeated = sorted({name for name in names if self.names.count(name) > 1})
            raise ValueError(f"joint names must differ, but {repeated} are repeated")
        if self.parents.count(-1) != 1 or len(parents_first(self.parents)) != len(names):
            raise ValueError(f"parents must form one tree whose root has -1, got {self.parents}")

    @classmethod
    @functools.lru_cache(64)
    def named(cls, name: "str | Skeleton") -> "Skeleton":
        """A well-known layout, such as ``"coco17"``. A skeleton is returned as it is."""
        if isinstance(name, Skeleton):
            return name
        if name not in LAYOUTS:
            raise ValueError(f"unknown skeleton {name!r}; choose from {', '.join(LAYOUTS)}")
        joints = [joint.partition(":") for joint in LAYOUTS[name].split()]
        names, parents = [joint[0] for joint in joints], [joint[2] for joint in joints]
        return cls(names, [names.index(parent) if parent else -1 for parent in parents])

    def __len__(self) -> int:
        return len(self.names)

    def index(self, name: str) -> int:
        """Where arrays hold the joint ``name``."""
        if name not in self.names:
            raise ValueError(f"no joint is named {name!r}; there are {', '.join(self.names)}")
        return self.names.index(name)

    @property
    def edge_index(self) -> Tensor:
        """``[2, 2 (J - 1)]``: each bone in both directions, without self-loops."""
        bones = [(joint, parent) for joint, parent in enumerate(self.parents) if parent >= 0]
        pairs = sorted([*bones, *((parent, joint) for joint, parent in bones)])
        return torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T.flip(0).contiguous()

    @property
    def mirrored(self) -> list[int]:
        """Each joint's counterpart on the other side, or the joint itself."""
        sides = {"left": "right", "right": "left"}
        others = (
            f"{sides.get(side)}_{rest}"
            for side, _, rest in (name.partition("_") for name in self.names)
        )
        return [
            self.names.index(other) if other in self.names else i for i, other in enumerate(others)
        ]

    def _recipe(self, name: str, tried: tuple[str, ...] = ()) -> dict[int, float]:
        """The shares of this skeleton's joints that make up ``name``; empty if none do."""
        if name in self.names:
            return {self.names.index(name): 1.0}
        for group in DERIVED.get(name, []) if name not in tried else []:
            parts = [self._recipe(part, (*tried, name)) for part in group]
            if all(parts):
                return {
                    j: sum(p.get(j, 0) for p in parts) / len(parts) for part in parts for j in part
                }
        return {}

    def convert[Points: (Tensor, np.ndarray)](
        self, points: Points, to: "str | Skeleton", confidence: bool = False
    ) -> Points:
        """Rearranges ``points`` ``[..., J, C]`` into another layout, by joint name.

        A pelvis, neck, thorax, spine or head that this layout lacks is derived from other joints.
        Any other absent joint is missing, and so is one derived from a missing joint.

        Args:
            points: A tensor or NumPy array, in which NaN marks a missing joint.
            to: The other layout.
            confidence: Whether the last channel is a confidence. A derived joint then takes the
                least of its parts', and a missing one has 0.
        """
        x: Any = points if isinstance(points, Tensor) else torch.from_numpy(np.array(points))
        if x.dim() < 2 or x.shape[-2] != len(self):
            raise ValueError(f"expected points of shape [..., {len(self)}, C], got {list(x.shape)}")
        x = x if x.is_floating_point() else x.float()
        places, shares, given = _conversion(self, Skeleton.named(to))
        parts = x.index_select(-2, places.to(x.device)).unflatten(-2, (len(shares), -1))
        result = (parts * shares.to(x)).sum(-2)
        if confidence:
            least = parts[..., -1:].amin(-2)
            found = (least > 0) & result.isfinite().all(-1, keepdim=True)
            place = result[..., :-1].where(found | given.to(x.device), torch.nan)
            result = torch.cat([place, least.where(found, 0)], -1)
        return result if isinstance(points, Tensor) else result.numpy()

    def to_networkx(self) -> "nx.DiGraph":
        """A tree of joint names, in this order, with edges from parent to child."""
        import networkx as nx

        tree = nx.DiGraph()
        tree.add_nodes_from(self.names)
        pairs = zip(self.parents, self.names, strict=True)
        tree.add_edges_from((self.names[parent], name) for parent, name in pairs if parent >= 0)
        return tree

    @classmethod
    def from_networkx(cls, tree: "nx.Graph", root: str | None = None) -> "Skeleton":
        """The skeleton of a tree, with its nodes as names and in their order.

        Args:
            tree: Directed from parent to child, or undirected.
            root: By default a directed tree's own root, or an undirected tree's first node.
        """
        import networkx as nx

        if not len(tree) or not nx.is_tree(tree):
            raise ValueError("a skeleton must be a tree: connected, and without cycles")
        nodes = list(tree)
        if root is None:
            root = next(nx.topological_sort(tree)) if tree.is_directed() else nodes[0]
        if root not in tree:
            raise ValueError(f"the root {root!r} is not a node of the tree")
        parent = dict(nx.bfs_predecessors(tree.to_undirected(as_view=True), root))
        parents = [nodes.index(parent[node]) if node != root else -1 for node in nodes]
        return cls([str(node) for node in nodes], parents)


@functools.lru_cache(64)
def _conversion(source: Skeleton, target: Skeleton) -> tuple[Tensor, Tensor, Tensor]:
    """Each target joint's parts ``[J * K]``, their shares ``[J, K, 1]``, and if it is given."""
    recipes = [source._recipe(name) or {0: float("nan")} for name in target.names]
    width = max(map(len, recipes))
    rows = [[*recipe.items(), *[(min(recipe), 0.0)] * (width - len(recipe))] for recipe in recipes]
    with torch.inference_mode(False), torch.device("cpu"):
        table = torch.tensor(rows, dtype=torch.float64)
        given = torch.tensor([[name in source.names] for name in target.names])
        return table[..., 0].long().flatten(), table[..., 1:], given
