"""Runs a frozen backbone over a fixed number of training samples once, in place of every step."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import trange

from meshgraph.io.atomic import atomic_path
from meshgraph.models import Backbone

_CHUNK, _AT_ONCE = 64, 4


class CachedFeatures:
    """A dataset whose batches hold the backbone's maps in place of their first column, the images.

    The maps are kept in bfloat16 files, which are mapped into memory. Those that exist are used
    again, so the work resumes and can be extended.

    Args:
        source: A dataset with ``batch`` and ``skeleton``.
        samples: How many to draw from ``source``, rounded up to a multiple of 64.
    """

    def __init__(
        self,
        source: Any,
        backbone: Backbone,
        samples: int,
        folder: str | os.PathLike[str],
    ) -> None:
        if samples < 1 or not backbone.frozen:
            raise ValueError("a cache needs a frozen backbone and a positive number of samples")
        probe = source.batch(0, 0, _CHUNK)
        self.skeleton, self._kind, self._chunks = source.skeleton, type(probe), []
        # Other data or another backbone gets other files.
        digest = hashlib.sha256(repr(backbone.config).encode())
        for column in probe:
            digest.update(column.contiguous().numpy())
        for chunk in trange(-(-samples // _CHUNK), desc="features", leave=False, disable=None):
            path = Path(folder) / f"{digest.hexdigest()[:16]}-{chunk:05}.safetensors"
            if not path.exists():
                self._write(path, source.batch(0, chunk, _CHUNK), backbone)
            self._chunks.append(load_file(path))

    @staticmethod
    @torch.no_grad()
    def _write(path: Path, batch: Any, backbone: Backbone) -> None:
        levels = zip(*map(backbone, batch[0].split(_AT_ONCE)), strict=True)
        tensors = {f"map{i}": torch.cat(x).movedim(1, -1).bfloat16() for i, x in enumerate(levels)}
        tensors |= {name: getattr(batch, name) for name in batch._fields[1:]}
        with atomic_path(path) as scratch:
            save_file({name: x.cpu().contiguous() for name, x in tensors.items()}, scratch)

    def batch(self, seed: int, step: int, size: int) -> Any:
        """A training batch that depends on its arguments alone."""
        chosen = np.random.default_rng([seed, step]).integers(_CHUNK * len(self._chunks), size=size)

        def gather(name: str) -> Tensor:
            return torch.stack([self._chunks[i // _CHUNK][name][i % _CHUNK] for i in chosen])

        labels = self._kind._fields[1:]
        levels = range(len(self._chunks[0]) - len(labels))
        return self._kind([gather(f"map{i}").movedim(-1, 1) for i in levels], *map(gather, labels))
