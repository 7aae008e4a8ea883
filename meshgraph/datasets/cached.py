"""Caches a frozen backbone's feature maps, so that training need not run it at every step."""

import hashlib
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import trange

from meshgraph.datasets.protocols import TrainingData
from meshgraph.io.atomic import atomic_path
from meshgraph.models import Backbone

_SAMPLES_PER_FILE = 64
_BACKBONE_BATCH_SIZE = 4


def _fingerprint(backbone: Backbone, first_batch: tuple[Tensor, ...]) -> str:
    """The start of the files' names, so that other data or another backbone gets other files."""
    digest = hashlib.sha256(repr(backbone.config).encode())
    for tensor in first_batch:
        digest.update(tensor.contiguous().numpy())
    return digest.hexdigest()[:16]


@torch.no_grad()
def _write_features(path: Path, batch: Any, backbone: Backbone) -> None:
    """Stores each level's maps, channels last, as ``map0``, ``map1``..., and the labels by name."""
    images = batch[0]
    outputs = [backbone(part) for part in images.split(_BACKBONE_BATCH_SIZE)]

    tensors = {}
    for level, maps in enumerate(zip(*outputs, strict=True)):
        tensors[f"map{level}"] = torch.cat(maps).movedim(1, -1).bfloat16()
    for name in batch._fields[1:]:
        tensors[name] = getattr(batch, name)

    with atomic_path(path) as scratch:
        save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, scratch)


class CachedFeatures:
    """A dataset whose batches hold the backbone's maps in place of the images.

    The maps are kept in bfloat16 files, which are mapped into memory. Those that exist are used
    again, so the work resumes and can be extended.

    Args:
        source: A dataset whose batches have the images as their first field, and then labels.
        samples: How many to draw from ``source``, rounded up to a multiple of 64.
        folder: Where the files are kept.
    """

    def __init__(
        self,
        source: TrainingData[Any],
        backbone: Backbone,
        samples: int,
        folder: str | os.PathLike[str],
    ) -> None:
        if samples < 1 or not backbone.frozen:
            raise ValueError("a cache needs a frozen backbone and a positive number of samples")
        first_batch = source.batch(0, 0, _SAMPLES_PER_FILE)
        self.skeleton = source.skeleton
        self._batch_type = type(first_batch)
        self._label_names = first_batch._fields[1:]

        fingerprint = _fingerprint(backbone, first_batch)
        num_files = math.ceil(samples / _SAMPLES_PER_FILE)
        self._files: list[dict[str, Tensor]] = []
        for file_index in trange(num_files, desc="features", leave=False, disable=None):
            path = Path(folder) / f"{fingerprint}-{file_index:05}.safetensors"
            if not path.exists():
                batch = source.batch(0, file_index, _SAMPLES_PER_FILE)
                _write_features(path, batch, backbone)
            self._files.append(load_file(path))
        self._num_levels = len(self._files[0]) - len(self._label_names)

    def _gather(self, name: str, samples: np.ndarray) -> Tensor:
        """The rows of the stored tensor ``name`` for these samples."""
        locations = [divmod(sample, _SAMPLES_PER_FILE) for sample in samples]
        return torch.stack([self._files[file_index][name][row] for file_index, row in locations])

    def batch(self, seed: int, step: int, size: int) -> Any:
        """A training batch of the source's type, which depends on the arguments alone."""
        random = np.random.default_rng([seed, step])
        samples = random.integers(_SAMPLES_PER_FILE * len(self._files), size=size)

        levels = range(self._num_levels)
        maps = [self._gather(f"map{level}", samples).movedim(-1, 1) for level in levels]
        labels = [self._gather(name, samples) for name in self._label_names]
        return self._batch_type(maps, *labels)
