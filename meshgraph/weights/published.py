"""Loads checkpoints that other projects published."""

import os
import pickle
import re
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshgraph.models import Lifter

_NON_LOCAL = {"theta": "query", "phi": "key", "g.0": "value", "phi.0": "key", "g": "value"}
_NON_LOCAL |= {"concat_project.0": "score", "W.0": "out", "W.1": "norm"}


def _read(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Through PyTorch's restricted unpickler.

    The stored error is a NumPy scalar, which is not needed.
    """

    def scalar(*_: Any) -> None:
        return None

    allowed: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    allowed += [np.dtype, type(np.dtype("f8")), type(np.dtype("f4"))]
    try:
        # The files are from Python 2. PyTorch warns that it ignores the encoding, but it uses it.
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
            return torch.load(path, "cpu", weights_only=True, encoding="latin1")["state_dict"]
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        KeyError,
        TypeError,
        IndexError,
    ) as error:
        raise ValueError(
            f"cannot read {path}: it is damaged, or not a SemGCN checkpoint "
            f"({type(error).__name__})"
        ) from error


def _rename(key: str) -> str:
    key = re.sub(r"^gconv_input\.(\d+)", r"layers.\1", key.replace("gconv_output", "output"))
    key = re.sub(
        r"nonlocal\.(.*)\.(\w+)$",
        lambda m: f"{_NON_LOCAL.get(m[1], m[1])}.{m[2]}",
        key.replace("non_local", "nonlocal"),
    )
    for theirs, ours in {
        "gconv1": "first",
        "gconv2": "second",
        ".gconv.": ".conv.",
        ".bn.": ".norm.",
    }.items():
        key = key.replace(theirs, ours)
    return re.sub(r"\.e$", ".logits", re.sub(r"\.W$", ".weight", key))


def load_semgcn(path: str | os.PathLike[str]) -> Lifter:
    """One of SemGCN's ``ckpt_*.pth.tar`` files, as a lifter on ``h36m16`` with the ``"frame"``
    encoding.
    """
    stored = _read(path)
    non_local = any("local" in key for key in stored)
    weights = {}
    for key, tensor in stored.items():
        name = _rename(
            re.sub(r"^gconv_layers\.(\d+)", lambda m: f"layers.{int(m[1]) + 1 + non_local}", key)
        )
        if key.endswith((".W", ".e")):
            weights[name] = tensor.transpose(0, 1)
        else:  # 1x1 convolutions become linear layers
            weights[name] = tensor.flatten(1) if tensor.dim() > 2 else tensor
    try:
        blocks, channels = (
            sum(key.endswith("first.conv.weight") for key in weights),
            len(weights["output.weight"]),
        )
        lifter = Lifter(
            "semgcn", "h36m16", "frame", channels=channels, blocks=blocks, non_local=non_local
        )
        fixed = {
            k: v
            for k, v in lifter.net.state_dict().items()
            if k.endswith(("edge_index", "num_batches_tracked"))
        }
        lifter.net.load_state_dict(fixed | weights)
    except (KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is not a SemGCN checkpoint for 16 joints: {error}") from error
    return lifter.eval()
