"""Reading COCO's keypoint files."""

import json

import numpy as np
import pytest

from meshgraph.datasets import read_coco


def test_keypoints_are_matched_by_name(coco, tmp_path):
    labels = json.loads(coco.with_suffix(".json").read_text())
    labels["categories"][0]["keypoints"].reverse()
    for person in labels["annotations"]:
        person["keypoints"] = np.reshape(person["keypoints"], (17, 3))[::-1].ravel().tolist()

    # As Windows tools write it.
    text = json.dumps(labels, indent=1).replace("\n", "\r\n")
    (tmp_path / "reversed.json").write_text(text, "utf-8-sig")

    photos = read_coco(coco, tmp_path / "reversed.json")
    assert np.array_equal(photos[2].keypoints, read_coco(coco)[2].keypoints)


def test_photos_are_split_into_parts(coco):
    assert len(read_coco(coco, part="train")) == 3
    assert len(read_coco(coco, part="validation")) == 1


@pytest.mark.parametrize(
    ("content", "cause"), [("[1]", "COCO's keypoint format"), ("{", "bad.json"), ("", "empty")]
)
def test_bad_files_are_named(coco, tmp_path, content, cause):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(ValueError, match=cause):
        read_coco(coco, tmp_path / "bad.json")


def test_missing_photos_are_counted(coco, tmp_path):
    with pytest.raises(ValueError, match="4 files that are missing"):
        read_coco(tmp_path, coco.with_suffix(".json"))
