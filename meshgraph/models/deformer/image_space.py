"""Coordinates that run from 0 to 1 across the crop, with depth at the same scale."""

from torch import Tensor

CROP_CENTRE = (0.5, 0.5, 0.0)
COORDINATE_GAIN = 4
"""Brings a body's coordinates to a spread of about 1, for a network to read."""

_REST_TO_CAMERA_AXES = (1, -1, -1)  # a body at rest has Y up and faces +Z


def standardize(nodes: Tensor) -> Tensor:
    """``[..., 3]`` in image space, as inputs for a network: around 0, with a spread of about 1."""
    return COORDINATE_GAIN * (nodes - nodes.new_tensor(CROP_CENTRE))


def place_in_crop(rest: Tensor, margin: float) -> Tensor:
    """A body at rest ``[Q, 3]`` in image space: upright, centred, and facing the camera.

    Args:
        margin: The crop's side divided by the longest side of the body's bounding box.
    """
    low, high = rest.aminmax(dim=0)
    centred = rest - (low + high) / 2
    facing_camera = centred * rest.new_tensor(_REST_TO_CAMERA_AXES)
    crop_side = margin * (high - low).max()
    return rest.new_tensor(CROP_CENTRE) + facing_camera / crop_side
