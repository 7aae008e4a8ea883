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

INPUT_SIZE = 256  # pixels
LANDMARK_CHANNELS = 5  # x, y, z, visibility and presence
# BlazePose's numbers for the left leg. The right leg's are one higher.
LANDMARKS = {"knee": 25, "ankle": 27, "heel": 29, "big_toe": 31}
KNEE, ANKLE, FOOT = 0, 1, slice(2, None)  # their positions in LANDMARKS
XY, VISIBILITY = slice(0, 2), 2  # the channels of COCO's keypoints

# BlazePose expects a person to fill a circle around the hips, with a margin around that.
BODY_BEYOND_JOINTS = 1.15
CROP_SIDE_IN_RADII = 2.5

COCO_VISIBLE = 2  # the flag of a joint that is labelled and not hidden
MIN_BOX_SIDE = 70  # pixels along a box's long side
# Tolerances, as fractions of the box's long side:
MAX_KNEE_ERROR = 0.06
MAX_ANKLE_ERROR = 0.035
MAX_MIRROR_DISAGREEMENT = 0.04


def both_sides(keypoints: np.ndarray, joint: str) -> np.ndarray:
    """``[2, 3]``: the left and the right ``joint`` of COCO's keypoints."""
    return keypoints[[COCO17.index(f"left_{joint}"), COCO17.index(f"right_{joint}")]]


def labelled_points(keypoints: np.ndarray) -> np.ndarray:
    """``[K, 2]``: the positions of those of ``keypoints`` that have a label."""
    return keypoints[keypoints[:, VISIBILITY] > 0, XY]


def long_side(box: np.ndarray) -> float:
    top_left, bottom_right = box[:2], box[2:]
    return (bottom_right - top_left).max()


def upright_crop(keypoints: np.ndarray, box: np.ndarray) -> Crop | None:
    """The crop that BlazePose expects: around the hips, with the shoulders above them."""
    hips = labelled_points(both_sides(keypoints, "hip"))
    shoulders = labelled_points(both_sides(keypoints, "shoulder"))
    if not len(hips) or not len(shoulders):
        return None

    centre = hips.mean(0)
    up_x, up_y = shoulders.mean(0) - centre
    farthest = np.linalg.norm(labelled_points(keypoints) - centre, axis=1).max()
    radius = max(BODY_BEYOND_JOINTS * farthest, long_side(box) / 2)
    return Crop(*centre, side=CROP_SIDE_IN_RADII * radius, angle=math.atan2(up_x, -up_y))


def find_legs(blazepose: Interpreter, image: Image.Image, crop: Crop) -> np.ndarray:
    """``[2, 4, 2]``: the landmarks of the left and the right leg, in the picture's pixels."""
    view = np.asarray(crop.cut(image, INPUT_SIZE), np.float32) / 255
    blazepose.set_tensor(blazepose.get_input_details()[0]["index"], view[None])
    blazepose.invoke()
    output = blazepose.get_tensor(blazepose.get_output_details()[0]["index"])

    landmarks = output.reshape(-1, LANDMARK_CHANNELS)
    points = crop.outside(landmarks[:, :2] / INPUT_SIZE)
    left = np.array(list(LANDMARKS.values()))
    legs = np.stack([points[left], points[left + 1]])
    return legs[::-1] if crop.mirrored else legs


def feet_of_legs(legs: np.ndarray, trusted: np.ndarray, image: Image.Image) -> np.ndarray:
    """``[6, 3]``: the foot joints of the ``trusted`` ``[2]`` legs that are inside the picture."""
    feet = np.zeros((len(FEET), 3))
    for side, leg, is_trusted in zip(("left", "right"), legs, trusted, strict=True):
        for joint, point in zip(LANDMARKS, leg, strict=True):
            name = f"{side}_{joint}"
            is_inside = (point >= 0).all() and (point < image.size).all()
            if is_trusted and is_inside and name in FEET:
                feet[FEET.index(name)] = [*point, 1]
    return feet


def label_person(
    blazepose: Interpreter, image: Image.Image, keypoints: np.ndarray, box: np.ndarray
) -> np.ndarray:
    """``[6, 3]``. A foot is kept if its knee and ankle match COCO's, and a mirrored crop agrees."""
    size = long_side(box)
    knees = both_sides(keypoints, "knee")
    ankles = both_sides(keypoints, "ankle")
    trusted = (knees[:, VISIBILITY] > 0) & (ankles[:, VISIBILITY] >= COCO_VISIBLE)
    crop = upright_crop(keypoints, box)
    if size < MIN_BOX_SIDE or not trusted.any() or crop is None:
        return np.zeros((len(FEET), 3))

    plain = find_legs(blazepose, image, crop)
    mirrored = find_legs(blazepose, image, crop._replace(mirrored=True))
    legs = (plain + mirrored) / 2

    knee_error = np.linalg.norm(legs[:, KNEE] - knees[:, XY], axis=-1)
    ankle_error = np.linalg.norm(legs[:, ANKLE] - ankles[:, XY], axis=-1)
    foot_disagreement = np.linalg.norm(plain[:, FOOT] - mirrored[:, FOOT], axis=-1).max(1)
    trusted &= knee_error < MAX_KNEE_ERROR * size
    trusted &= ankle_error < MAX_ANKLE_ERROR * size
    trusted &= foot_disagreement < MAX_MIRROR_DISAGREEMENT * size
    return feet_of_legs(legs, trusted, image)


def label_photo(blazepose: Interpreter, photo: Photo) -> np.ndarray:
    """``[P, 6, 3]``: the feet of each person in the photo."""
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
        points = label_photo(blazepose, photo)
        if points.any():
            feet[photo_key(photo)] = points

    write_feet(options.output, feet)
    num_people = sum(int(points.any((1, 2)).sum()) for points in feet.values())
    print(f"Wrote the feet of {num_people:,} people to {options.output}")


if __name__ == "__main__":
    main()
