"""A tree of named joints."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshgraph.geometry.kinematics import parents_first
from meshgraph.graphs.layouts import DERIVED, LAYOUTS

if TYPE_CHECKING:
    import networkx as nx

_OTHER_SIDE = {"left": "right", "right": "left"}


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

        layout = LAYOUTS[name]
        names = list(layout)
        parents = [-1 if parent is None else names.index(parent) for parent in layout.values()]
        return cls(names, parents)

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
        reversed_bones = [(parent, joint) for joint, parent in bones]
        edges = torch.tensor(sorted(bones + reversed_bones), dtype=torch.int64).view(-1, 2)
        target, source = edges.T
        return torch.stack([source, target])

    @property
    def mirrored(self) -> list[int]:
        """Each joint's counterpart on the other side, or the joint itself."""
        counterparts = list(range(len(self)))
        for joint, name in enumerate(self.names):
            side, _, part = name.partition("_")
            if side not in _OTHER_SIDE:
                continue
            counterpart = f"{_OTHER_SIDE[side]}_{part}"
            if counterpart in self.names:
                counterparts[joint] = self.names.index(counterpart)
        return counterparts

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
                lowest confidence of the joints that it is derived from, and a missing one has 0.
        """
        x: Any = points if isinstance(points, Tensor) else torch.from_numpy(np.array(points))
        if x.dim() < 2 or x.shape[-2] != len(self):
            raise ValueError(f"expected points of shape [..., {len(self)}, C], got {list(x.shape)}")
        if not x.is_floating_point():
            x = x.float()

        conversion = _conversion(self, Skeleton.named(to))
        parts = x.index_select(-2, conversion.source_joints.to(x.device))
        parts = parts.unflatten(-2, (len(conversion.weight), -1))  # [..., joint, part, C]
        result = (parts * conversion.weight.to(x)).sum(-2)

        if confidence:
            min_confidence = parts[..., -1:].amin(-2)
            is_present = (min_confidence > 0) & result.isfinite().all(-1, keepdim=True)
            # A joint that is only copied keeps its position, even if it is missing.
            has_position = is_present | conversion.is_copied.to(x.device)
            position = result[..., :-1].where(has_position, torch.nan)
            result = torch.cat([position, min_confidence.where(is_present, 0)], -1)
        return result if isinstance(points, Tensor) else result.numpy()

    def to_networkx(self) -> "nx.DiGraph":
        """A tree of joint names, in this order, with edges from parent to child."""
        import networkx as nx

        tree = nx.DiGraph()
        tree.add_nodes_from(self.names)
        for name, parent in zip(self.names, self.parents, strict=True):
            if parent >= 0:
                tree.add_edge(self.names[parent], name)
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

        edges = nx.bfs_edges(tree.to_undirected(as_view=True), root)
        parent_of = {child: parent for parent, child in edges}
        parents = [-1 if node == root else nodes.index(parent_of[node]) for node in nodes]
        return cls([str(node) for node in nodes], parents)


class _Conversion(NamedTuple):
    """Each of a layout's ``J`` joints as a blend of ``K`` joints of another."""

    source_joints: Tensor  # [J * K]
    weight: Tensor  # [J, K, 1], with NaN for a joint that cannot be derived
    is_copied: Tensor  # [J, 1]: whether the other layout has the joint itself


def _joint_weights(source: Skeleton, name: str, tried: tuple[str, ...] = ()) -> dict[int, float]:
    """The joints of ``source`` that make up the joint ``name``, with their weights; or none.

    Args:
        tried: The joints that are being derived already, since neck and thorax name each other.
    """
    if name in source.names:
        return {source.index(name): 1.0}
    if name in tried:
        return {}

    for group in DERIVED.get(name, []):
        members = [_joint_weights(source, member, (*tried, name)) for member in group]
        if all(members):
            return _mean_weights(members)
    return {}


def _mean_weights(blends: list[dict[int, float]]) -> dict[int, float]:
    mean: dict[int, float] = {}
    for blend in blends:
        for joint, weight in blend.items():
            mean[joint] = mean.get(joint, 0.0) + weight / len(blends)
    return mean


@functools.lru_cache(64)
def _conversion(source: Skeleton, target: Skeleton) -> _Conversion:
    missing = {0: float("nan")}
    blends = [_joint_weights(source, name) or missing for name in target.names]
    width = max(map(len, blends))

    # Padding repeats one of a blend's own joints, so that no other joint's NaN gets into it.
    source_joints = []
    weights = []
    for blend in blends:
        padding = width - len(blend)
        source_joints += list(blend) + [min(blend)] * padding
        weights.append(list(blend.values()) + [0.0] * padding)

    # The result is cached, so it must not depend on the first caller's mode or default device.
    with torch.inference_mode(False), torch.device("cpu"):
        return _Conversion(
            source_joints=torch.tensor(source_joints),
            weight=torch.tensor(weights, dtype=torch.float64).unsqueeze(-1),
            is_copied=torch.tensor([[name in source.names] for name in target.names]),
        )
