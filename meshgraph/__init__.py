"""Body meshes and skeletons as graphs, with fused attention for PyTorch Geometric."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meshgraph.pipelines.lifting import lift

__all__ = ["lift"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Imports pipelines when they are asked for, so that ``meshgraph --help`` loads no PyTorch."""
    if name != "lift":
        raise AttributeError(f"module 'meshgraph' has no attribute {name!r}")
    from meshgraph.pipelines.lifting import lift

    return lift
