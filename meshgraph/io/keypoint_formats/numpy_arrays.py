"""Keypoints in NumPy's ``.npy`` and ``.npz`` files."""

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from meshgraph.io.files import MAX_BYTES
from meshgraph.io.keypoint_formats.detections import Detections, with_confidence

_CONFIDENCE_KEYS = ("scores", "keypoint_scores", "confidence")
_MAX_CONFIDENCE = 10  # AlphaPose's confidences go up to 6

# What np.load raises for a damaged file, depending on where the damage is.
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    OverflowError,
    RuntimeError,
    OSError,
    SyntaxError,
    TypeError,
)


def read(path: Path) -> Detections:
    """``[J, C]``, ``[T, J, C]`` or ``[T, people, J, C]``, with ``C`` = 2, or 3 with confidence."""
    array, joint_names = _load(path)
    has_keypoint_shape = 2 <= array.ndim <= 4 and array.shape[-1] in (2, 3) and array.size > 0
    holds_numbers = array.dtype.kind in "fiu"  # floats, or signed or unsigned integers
    if not (has_keypoint_shape and holds_numbers):
        raise ValueError(
            f"expected numbers [frames, joints, 2 or 3], got {array.dtype} {list(array.shape)}"
        )

    points = with_confidence(np.array(array, float, ndmin=3))
    if _third_column_is_depth(points):
        raise ValueError(
            "its third column looks like depth, not confidence; lifting starts from 2D keypoints"
        )

    num_frames = len(points)
    poses = points.reshape(-1, *points.shape[-2:])
    people_per_frame = len(poses) // num_frames
    frames = np.arange(len(poses)) // people_per_frame
    return Detections(poses, frames, num_frames, joint_names)


def _load(path: Path) -> tuple[np.ndarray, list[str]]:
    """The keypoints as they are stored, and the joints' names if the file has them."""
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content, []
        with content:
            return _unpack(content)
    except _DAMAGE_ERRORS as error:
        raise ValueError(f"it is damaged or cut short ({error})") from error
    except ValueError as error:
        if "pickle" in str(error):  # NumPy's message would advise allowing pickles
            raise ValueError("it does not hold plain NumPy arrays") from error
        raise


def _unpack(archive: NpzFile) -> tuple[np.ndarray, list[str]]:
    assert archive.zip is not None  # it is None only after closing
    if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")

    if "keypoints" in archive:
        points = archive["keypoints"]
    elif len(archive) == 1:
        points = archive[archive.files[0]]
    else:
        present = ", ".join(archive) or "none"
        raise ValueError(f"it needs an array named keypoints, and has {present}")

    confidence = next((archive[key] for key in _CONFIDENCE_KEYS if key in archive), None)
    if confidence is not None and points.shape == (*confidence.shape, 2):
        points = np.concatenate([points, confidence[..., None]], axis=-1)

    joint_names = [str(name) for name in archive.get("keypoint_names", [])]
    return points, joint_names


def _third_column_is_depth(points: np.ndarray) -> bool:
    """Whether ``points`` ``[..., 3]`` look like 3D joints, not like x, y and confidence."""
    third = np.nan_to_num(points[..., 2])
    extent = np.ptp(np.nan_to_num(points[..., :2]))

    is_too_large = third.max() > _MAX_CONFIDENCE
    is_often_negative = (third < -1e-3 * extent).mean() > 0.05
    # A confidence can pass 2, but then x and y are pixels, and span more than 10.
    is_in_metres = third.max() > 2 and extent < 10
    return bool(is_too_large or is_often_negative or is_in_metres)
