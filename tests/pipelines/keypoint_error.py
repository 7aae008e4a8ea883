"""How far the keypoints that a model found lie from the true ones."""

import numpy as np

FIRST_LIMB_JOINT = 5  # in coco17, after the face


def keypoint_error(found, true):
    """The median distance over the limb joints of one pose, as a share of the person's height."""
    distances = np.linalg.norm(found[:, :2] - true, axis=1)
    height = np.ptp(true[:, 1])
    return np.median(distances[FIRST_LIMB_JOINT:]) / height
