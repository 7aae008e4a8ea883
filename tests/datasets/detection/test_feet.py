"""The file of heels and toes."""

import numpy as np
import pytest

from meshgraph.datasets import read_coco
from meshgraph.datasets.detection.feet import read_feet, write_feet


def test_feet_for_other_photos_are_refused(coco, tmp_path):
    write_feet(tmp_path / "feet.json", {"other/0.jpg": np.ones((1, 6, 3))})
    with pytest.raises(ValueError, match="none of the photos"):
        read_feet(tmp_path / "feet.json", read_coco(coco))

    write_feet(tmp_path / "feet.json", {"photos/0.jpg": np.ones((3, 6, 3))})
    with pytest.raises(ValueError, match=r"shape \[2, 6, 3\]"):
        read_feet(tmp_path / "feet.json", read_coco(coco))
