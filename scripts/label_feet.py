"""Labels heels and big toes on COCO photos with BlazePose, where it agrees with COCO's joints.

    pip install ai-edge-litert
    npm pack @mediapipe/pose@0.5 && tar xf mediapipe-pose-*.tgz
    python scripts/label_feet.py package/pose_landmark_heavy.tflite coco/train -o feet.json

The result is model-labelled. BlazePose has no small toes, so those stay unlabelled.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from tqdm import tqdm

from meshgraph.datasets.coco import COCO17, Photo, read_coco
from meshgraph.datasets.detection.feet import FEET, photo_key, write_feet
from meshgraph.geometry.crops import Crop

SIZE = 256
LANDMARKS = {"knee": 25, "ankle": 27, "heel": 29, "big_toe": 31}  # the left ones; right is next
SMALLEST = 70  # pixels along a box's long side
# In long sides of the box:
KNEE_REACH = 0.06
ANKLE_REACH = 0.035
MIRROR_REACH = 0.04


def upright_crop(keypoints: np.ndarray, box: np.ndarray) -> Crop | None:
    """The crop that BlazePose expects: around the hips, with the shoulders above them."""
    hips = keypoints[[COCO17.index("left_hip"), COCO17.index("right_hip")]]
    shoulders = keypoints[[COCO17.index("left_shoulder"), COCO17.index("right_shoulder")]]
    if not (hips[:, 2].any() and shoulders[:, 2].any()):
        return None
    centre = hips[hips[:, 2] > 0, :2].mean(0)
    up = shoulders[shoulders[:, 2] > 0, :2].mean(0) - centre
    farthest = np.linalg.norm(keypoints[keypoints[:, 2] > 0, :2] - centre, axis=1).max()
    radius = max(1.15 * farthest, (box[2:] - box[:2]).max() / 2)
    return Crop(centre[0], centre[1], side=2.5 * radius, angle=math.atan2(up[0], -up[1]))


def find_legs(blazepose: Interpreter, image: Image.Image, crop: Crop) -> np.ndarray:
    """``[2, 4, 2]``: the landmarks of the left and the right leg, in the picture's pixels."""
    view = np.asarray(crop.cut(image, SIZE), np.float32) / 255
    blazepose.set_tensor(blazepose.get_input_details()[0]["index"], view[None])
    blazepose.invoke()
    landmarks = blazepose.get_tensor(blazepose.get_output_details()[0]["index"]).reshape(-1, 5)
    points = crop.outside(landmarks[:, :2] / SIZE)
    left = np.array(list(LANDMARKS.values()))
    legs = np.stack([points[left], points[left + 1]])
    return legs[::-1] if crop.mirrored else legs


def label_person(
    blazepose: Interpreter, image: Image.Image, keypoints: np.ndarray, box: np.ndarray
) -> np.ndarray:
    """``[6, 3]``. A foot counts if its leg is COCO's, and the mirrored crop gives the same foot."""
    feet = np.zeros((len(FEET), 3))
    size = (box[2:] - box[:2]).max()
    knees = keypoints[[COCO17.index("left_knee"), COCO17.index("right_knee")]]
    ankles = keypoints[[COCO17.index("left_ankle"), COCO17.index("right_ankle")]]
    usable = (knees[:, 2] > 0) & (ankles[:, 2] > 1)  # 2 is COCO's flag for a visible joint
    if size < SMALLEST or not usable.any() or (crop := upright_crop(keypoints, box)) is None:
        return feet
    plain = find_legs(blazepose, image, crop)
    mirrored = find_legs(blazepose, image, crop._replace(mirrored=True))
    legs = (plain + mirrored) / 2
    usable &= np.linalg.norm(legs[:, 0] - knees[:, :2], axis=-1) < KNEE_REACH * size
    usable &= np.linalg.norm(legs[:, 1] - ankles[:, :2], axis=-1) < ANKLE_REACH * size
    usable &= np.linalg.norm(plain - mirrored, axis=-1)[:, 2:].max(1) < MIRROR_REACH * size
    for side, leg, agrees in zip(("left", "right"), legs, usable, strict=True):
        for joint, point in zip(LANDMARKS, leg, strict=True):
            shown = (point >= 0).all() and (point < image.size).all()
            if agrees and shown and f"{side}_{joint}" in FEET:
                feet[FEET.index(f"{side}_{joint}")] = [*point, 1]
    return feet


def label_photo(blazepose: Interpreter, photo: Photo) -> np.ndarray:
    """``[P, 6, 3]``."""
    image = photo.image()
    people = zip(photo.keypoints, photo.boxes, strict=True)
    return np.array([label_person(blazepose, image, keypoints, box) for keypoints, box in people])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="pose_landmark_heavy.tflite")
    parser.add_argument("folders", type=Path, nargs="+", help="photos, with their COCO files")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .json file")
    options = parser.parse_args()
    try:
        blazepose = Interpreter(str(options.model), num_threads=1)
        photos = [photo for folder in options.folders for photo in read_coco(folder)]
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
    blazepose.allocate_tensors()
    feet = {}
    for photo in tqdm(photos, "labelling"):
        if (points := label_photo(blazepose, photo)).any():
            feet[photo_key(photo)] = points
    write_feet(options.output, feet)
    people = sum(int(points.any((1, 2)).sum()) for points in feet.values())
    print(f"Wrote the feet of {people:,} people to {options.output}")


if __name__ == "__main__":
    main()
