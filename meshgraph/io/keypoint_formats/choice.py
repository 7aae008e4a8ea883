"""The JSON that OpenPose, AlphaPose, MMPose and COCO write."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from meshgraph.io.detections import Detections, timeline, with_confidence
from meshgraph.io.files import reading

_OPENPOSE = ("coco18", "halpe26")


def _triples(values: Any) -> np.ndarray:
    points = np.array(values, float)
    if points.size % 3:
        raise ValueError(f"a person has {points.size} numbers, which are not x, y and confidence")
    return points.reshape(-1, 3)


def _openpose_people(content: Any) -> list[np.ndarray]:
    return [
        _triples(p["pose_keypoints_2d" if "pose_keypoints_2d" in p else "pose_keypoints"])
        for p in content["people"]
    ]


def _mmpose_person(instance: dict[str, Any]) -> np.ndarray:
    points = np.array(instance["keypoints"], float, ndmin=2)
    if points.shape[-1] != 2:
        raise ValueError(
            "it holds 3D keypoints, and lifting starts from 2D ones; use a 2D detector's output"
        )
    if "keypoint_scores" not in instance:
        return with_confidence(points)
    return np.column_stack([points, np.array(instance["keypoint_scores"], float).ravel()])


def _by_label(
    labelled: list[tuple[Any, np.ndarray]], labels: list[Any], **known: Any
) -> Detections:
    places, count = timeline(labels)
    return Detections(
        [pose for _, pose in labelled], [places[label] for label, _ in labelled], count, **known
    )


def _mmpose(frames: list[Any], meta: dict[str, Any]) -> Detections:
    names = meta.get("keypoint_id2name", {})
    people = [
        (frame["frame_id"], _mmpose_person(one)) for frame in frames for one in frame["instances"]
    ]
    ordered = [str(names[key]) for key in sorted(names, key=int)]
    return _by_label(
        people, [frame["frame_id"] for frame in frames], names=ordered, usual=("coco17", "halpe26")
    )


def _coco(annotations: list[Any], images: list[Any], categories: list[Any]) -> Detections:
    label = {
        image["id"]: image.get("frame_id", image.get("file_name", image["id"])) for image in images
    }
    people = [
        (label.get(a["image_id"], a["image_id"]), _triples(a["keypoints"]))
        for a in annotations
        if a.get("keypoints")
    ]
    names = next(
        (category["keypoints"] for category in categories if category.get("keypoints")), ()
    )
    return _by_label(
        people,
        [*label.values(), *(name for name, _ in people)],
        names=[*map(str, names)],
        usual=("coco17", "halpe26"),
    )


def _parse(content: Any) -> Detections:
    match content:
        case {"people": _}:
            people = _openpose_people(content)
            return Detections(people, [0] * len(people), 1, usual=_OPENPOSE)
        case {"annotations": annotations}:
            return _coco(annotations, content.get("images", []), content.get("categories", []))
        case {"instance_info": [{"instances": _}, *_] as frames}:
            return _mmpose(frames, content.get("meta_info", {}))
        case {"instance_info": instances}:
            return _mmpose([{"frame_id": 0, "instances": instances}], content.get("meta_info", {}))
        case [{"instances": _}, *_]:
            return _mmpose(content, {})
        case [{"image_id": _}, *_] | []:
            return _coco(content, [], [])
        case [{"keypoints": _}, *_]:
            return _mmpose([{"frame_id": 0, "instances": content}], {})
    raise ValueError("it is JSON, but not that of OpenPose, AlphaPose, MMPose or COCO")


def read_file(path: Path) -> Detections:
    with reading(path):
        try:
            return _parse(json.loads(path.read_bytes()))
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"it is not valid JSON, or is cut short ({error})") from error
        except (KeyError, TypeError, AttributeError, OverflowError) as error:
            raise ValueError(f"an entry is missing or of the wrong kind ({error!r})") from error


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name.lower())


def read_folder(folder: Path) -> Detections:
    """One file for each frame.

    A file that cannot be read becomes an empty frame, with a warning.
    """
    paths = sorted(
        p for p in folder.iterdir() if p.suffix.lower() == ".json" and not p.name.startswith(".")
    )
    if not paths:
        raise ValueError(f"cannot read {folder}: there are no .json files in it")
    if len(paths) == 1:
        return read_file(paths[0])
    found, failures = {}, {}
    for path in paths:
        try:
            found[path.name] = read_file(path)
        except ValueError as error:
            failures[path.name] = error
    if not found:
        raise next(iter(failures.values()))
    if failures:
        warnings.warn(
            f"{len(failures)} of {len(paths)} files were skipped; {next(iter(failures.values()))}",
            stacklevel=3,
        )
    try:
        if clips := [name for name, one in found.items() if one.num_frames > 1]:
            raise ValueError(f"{clips[0]} is a whole clip; give that file, not its folder")
        people, first = (
            [(name, pose) for name, one in found.items() for pose in one.poses],
            next(iter(found.values())),
        )
        patterns = {_without_numbers(name) for name in found}  # a damaged frame keeps its place
        labels = [*found, *(name for name in failures if _without_numbers(name) in patterns)]
        return _by_label(people, labels, names=first.names, usual=first.usual)
    except ValueError as error:
        raise ValueError(f"cannot read {folder}: {error}") from error
