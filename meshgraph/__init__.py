"""Body meshes and skeletons as graphs, with fused attention for PyTorch Geometric."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meshgraph.pipelines.detection import detect
    from meshgraph.pipelines.lifting import lift
    from meshgraph.pipelines.recovery import recover

__all__ = ["detect", "lift", "recover"]
__version__ = "0.2.0"

_MODULE_OF_PIPELINE = {
    "detect": "meshgraph.pipelines.detection",
    "lift": "meshgraph.pipelines.lifting",
    "recover": "meshgraph.pipelines.recovery",
}


def __getattr__(name: str) -> Any:
    """Imports pipelines when they are asked for, so that ``meshgraph --help`` loads no PyTorch."""
    if name not in _MODULE_OF_PIPELINE:
        raise AttributeError(f"module 'meshgraph' has no attribute {name!r}")
    module = importlib.import_module(_MODULE_OF_PIPELINE[name])
    return getattr(module, name)
