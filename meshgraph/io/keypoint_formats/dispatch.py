"""Chooses the reader for a file or folder of keypoints. New formats are added here."""

import json
from pathlib import Path
from typing import Any

from meshgraph.io.files import reading
from meshgraph.io.keypoint_formats import coco, folders, mmpose, numpy_arrays, openpose
from meshgraph.io.keypoint_formats.detections import Detections


def read_detections(path: Path) -> Detections:
    """Reads a folder with a JSON file for each frame, or one file in any format."""
    if path.is_dir():
        return folders.read_frames(path, suffix=".json", read_file=_read_file)
    return _read_file(path)


def _read_file(path: Path) -> Detections:
    """Chooses by the suffix. A reader raises ``ValueError`` with the cause; this adds the name."""
    with reading(path):
        match path.suffix.lower():
            case ".npy" | ".npz":
                return numpy_arrays.read(path)
            case _:
                return _read_json(path)


def _parse_json(content: Any) -> Detections:
    """Chooses among the JSON formats, by their keys."""
    match content:
        case {"people": _}:
            return openpose.parse_frame(content)
        case {"annotations": _}:
            return coco.parse_dataset(content)
        case {"instance_info": _}:
            return mmpose.parse_with_meta_info(content)
        case [{"instances": _}, *_]:
            return mmpose.parse_frames(content)
        case [{"image_id": _}, *_] | []:
            return coco.parse_results(content)  # also AlphaPose's format
        case [{"keypoints": _}, *_]:
            return mmpose.parse_instances(content)
    raise ValueError("it is JSON, but not that of OpenPose, AlphaPose, MMPose or COCO")


def _read_json(path: Path) -> Detections:
    """The parsers index the content without checks; this turns their errors into ValueError."""
    try:
        return _parse_json(json.loads(path.read_bytes()))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON, or is cut short ({error})") from error
    except (KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"an entry is missing or of the wrong kind ({error!r})") from error
