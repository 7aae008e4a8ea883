"""Loads checkpoints that other projects published: so far, those of SemGCN (Zhao et al., 2019)."""

import os
import pickle
import re
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshgraph.models import Lifter

_READ_ERRORS = (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, IndexError)

# From parts of SemGCN's state dict keys to ours.
_KEY_PARTS = {
    "gconv_output": "output",
    "gconv1": "first",
    "gconv2": "second",
    ".gconv.": ".conv.",
    ".bn.": ".norm.",
}
_NON_LOCAL_LAYERS = {
    "theta": "query",
    "phi": "key",
    "phi.0": "key",
    "g": "value",
    "g.0": "value",
    "concat_project.0": "score",
    "W.0": "out",
    "W.1": "norm",
}
# Buffers of ours that the files may lack.
_OPTIONAL_BUFFERS = ("edge_index", "num_batches_tracked")


def _skip_scalar(*_: Any) -> None:
    """Stands in for NumPy's constructor of scalars. The one scalar is a score, which is unused."""


def _read_state_dict(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Reads the file's state dict with PyTorch's restricted unpickler."""
    allowed: list[Any] = [
        (_skip_scalar, "numpy.core.multiarray.scalar"),
        (_skip_scalar, "numpy._core.multiarray.scalar"),
        np.dtype,
        np.dtypes.Float64DType,
        np.dtypes.Float32DType,
    ]
    try:
        # The files are from Python 2. PyTorch warns that it ignores the encoding, but it uses it.
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
            return torch.load(path, "cpu", weights_only=True, encoding="latin1")["state_dict"]
    except _READ_ERRORS as error:
        raise ValueError(
            f"cannot read {path}: it is damaged, or not a SemGCN checkpoint "
            f"({type(error).__name__})"
        ) from error


def _rename_non_local(match: re.Match[str]) -> str:
    layer, parameter = match.groups()
    return f"{_NON_LOCAL_LAYERS.get(layer, layer)}.{parameter}"


def _our_key(key: str, num_input_layers: int) -> str:
    """Our name for a key of SemGCN's state dict.

    SemGCN has two lists of layers, ``gconv_input`` and ``gconv_layers``, where we have one.
    """
    key = re.sub(r"^gconv_input\.(\d+)", r"layers.\1", key)
    key = re.sub(r"^gconv_layers\.(\d+)", lambda m: f"layers.{num_input_layers + int(m[1])}", key)
    key = re.sub(r"non_?local\.(.*)\.(\w+)$", _rename_non_local, key)
    for theirs, ours in _KEY_PARTS.items():
        key = key.replace(theirs, ours)
    key = re.sub(r"\.W$", ".weight", key)
    return re.sub(r"\.e$", ".logits", key)


def _our_layout(key: str, tensor: Tensor) -> Tensor:
    if key.endswith((".W", ".e")):  # a graph convolution's weight and edge logits
        return tensor.transpose(0, 1)
    if tensor.dim() > 2:  # a 1x1 convolution, which becomes a linear layer
        return tensor.flatten(1)
    return tensor


def _build_lifter(weights: dict[str, Tensor], non_local: bool) -> Lifter:
    """A lifter of the size that ``weights`` have, with them loaded."""
    lifter = Lifter(
        network="semgcn",
        skeleton="h36m16",
        encoding="frame",
        channels=len(weights["output.weight"]),
        blocks=sum(key.endswith("first.conv.weight") for key in weights),
        non_local=non_local,
    )
    state = lifter.net.state_dict()
    defaults = {key: tensor for key, tensor in state.items() if key.endswith(_OPTIONAL_BUFFERS)}
    lifter.net.load_state_dict(defaults | weights)
    return lifter


def load_semgcn(path: str | os.PathLike[str]) -> Lifter:
    """A SemGCN ``ckpt_*.pth.tar`` file, as a lifter on ``h36m16`` with the ``"frame"`` encoding."""
    stored = _read_state_dict(path)
    non_local = any("local" in key for key in stored)
    num_input_layers = 2 if non_local else 1
    weights = {
        _our_key(key, num_input_layers): _our_layout(key, tensor) for key, tensor in stored.items()
    }

    try:
        return _build_lifter(weights, non_local).eval()
    except (KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is not a SemGCN checkpoint for 16 joints: {error}") from error
