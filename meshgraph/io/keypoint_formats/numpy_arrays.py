"""Keypoints in NumPy's ``.npy`` and ``.npz`` files."""

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from meshgraph.io.detections import Detections, with_confidence
from meshgraph.io.files import MAX_BYTES, reading

_MOST_CONFIDENCE = 10  # AlphaPose's reaches 6
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, OverflowError, RuntimeError,
    OSError, SyntaxError, TypeError,
)  # fmt: skip


def _load(path: Path) -> tuple[np.ndarray, list[str]]:
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return content, []
    with content:
        if sum(member.file_size for member in content.zip.infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
        if "keypoints" not in content and len(content) != 1:
            raise ValueError(
                f"it needs an array named keypoints, and has {', '.join(content) or 'none'}"
            )
        points = content["keypoints" if "keypoints" in content else content.files[0]]
        scores = next(
            (content[key] for key in ("scores", "keypoint_scores", "confidence") if key in content),
            None,
        )
        if scores is not None and points.shape == (*scores.shape, 2):
            points = np.concatenate([points, scores[..., None]], -1)
        return points, [str(name) for name in content.get("keypoint_names", [])]


def read_file(path: Path) -> Detections:
    """``[J, C]``, ``[T, J, C]`` or ``[T, people, J, C]``, with ``C`` = 2, or 3 with confidence."""
    with reading(path):
        try:
            array, names = _load(path)
        except _DAMAGE as error:
            raise ValueError(f"it is damaged or cut short ({error})") from error
        except ValueError as error:
            cause = "it does not hold plain NumPy arrays" if "pickle" in str(error) else error
            raise ValueError(cause) from error
        if (
            not 2 <= array.ndim <= 4
            or array.shape[-1] not in (2, 3)
            or array.dtype.kind not in "fiu"
            or not array.size
        ):
            raise ValueError(
                f"expected numbers [frames, joints, 2 or 3], got {array.dtype} {list(array.shape)}"
            )
        points = with_confidence(np.array(array, float, ndmin=3))
        third, spread = np.nan_to_num(points[..., 2]), np.ptp(np.nan_to_num(points[..., :2]))
        if (
            third.max() > _MOST_CONFIDENCE
            or (third < -1e-3 * spread).mean() > 0.05
            or (third.max() > 2 and spread < 10)
        ):
            raise ValueError(
                "its third column looks like depth, not confidence; "
                "lifting starts from 2D keypoints"
            )
        poses = points.reshape(-1, *points.shape[-2:])
        return Detections(
            poses, np.arange(len(poses)) // (len(poses) // len(points)), len(points), names
        )
