"""What is known of each joint of a person in a crop."""

from enum import IntEnum

from torch import Tensor


class Label(IntEnum):
    """What is known of a joint."""

    UNKNOWN = 0
    """Nothing, as of a foot in COCO."""
    ABSENT = 1
    """It is outside the crop, or COCO's annotators could not place it."""
    ROUGH = 2
    """It is near its point. A rig's hips and shoulders are not quite where people put them."""
    EXACT = 3
    """It is at its point."""


def has_point(labels: Tensor) -> Tensor:
    """Which joints are rough or exact."""
    return labels >= int(Label.ROUGH)
