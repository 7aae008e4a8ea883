"""Body meshes and skeletons as graphs, with fused attention for PyTorch Geometric."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meshgraph.pipelines.detection import detect
    from meshgraph.pipelines.lifting import lift
    from meshgraph.pipelines.recovery import recover

__all__ = ["detect", "lift", "recover"]
__version__ = "0.2.0"

_PIPELINES = {"detect": "detection", "lift": "lifting", "recover": "recovery"}


def __getattr__(name: str) -> Any:
    """Imports pipelines when they are asked for, so that ``meshgraph --help`` loads no PyTorch."""
    if name not in _PIPELINES:
        raise AttributeError(f"module 'meshgraph' has no attribute {name!r}")
    return getattr(importlib.import_module(f"meshgraph.pipelines.{_PIPELINES[name]}"), name)
