"""COCO's JSON: a whole data set, or the list of results that AlphaPose writes too."""

from collections.abc import Hashable
from typing import Any

from meshgraph.io.keypoint_formats.detections import Detections, pose_from_triples
from meshgraph.io.keypoint_formats.timeline import LabelledPose, arrange_by_label

_USUAL_LAYOUTS = ("coco17", "halpe26")


def parse_results(results: list[Any]) -> Detections:
    """``[{"image_id": 7, "keypoints": [x, y, confidence, ...]}, ...]``."""
    return parse_dataset({"annotations": results})


def parse_dataset(content: dict[str, Any]) -> Detections:
    """``{"annotations": results}``, perhaps with ``"images"`` and ``"categories"``."""
    label_of_image = {image["id"]: _frame_label(image) for image in content.get("images", [])}

    poses = []
    for annotation in content["annotations"]:
        if annotation.get("keypoints"):
            image_id = annotation["image_id"]
            label = label_of_image.get(image_id, image_id)
            poses.append(LabelledPose(label, pose_from_triples(annotation["keypoints"])))

    labels = list(label_of_image.values()) + [pose.label for pose in poses]
    joint_names = _joint_names(content.get("categories", []))
    return arrange_by_label(poses, labels, joint_names, _USUAL_LAYOUTS)


def _frame_label(image: dict[str, Any]) -> Hashable:
    """The entry that best says where an image lies in its clip."""
    if "frame_id" in image:
        return image["frame_id"]
    return image.get("file_name", image["id"])


def _joint_names(categories: list[Any]) -> list[str]:
    for category in categories:
        if category.get("keypoints"):
            return [str(name) for name in category["keypoints"]]
    return []
