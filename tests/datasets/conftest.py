"""Small folders of data that the datasets' tests share."""

import pytest

from meshgraph.datasets import Cutouts
from tests.motions import write_bvh_folder


@pytest.fixture(scope="session")
def coco(tmp_path_factory):
    """Four photos of a walker, each of which also has an unlabelled box."""
    from tests.photos import write_coco  # skips without timm

    return write_coco(tmp_path_factory.mktemp("coco") / "photos")


@pytest.fixture(scope="session")
def mocap(tmp_path_factory):
    """Three subjects, with a third of a walk each."""
    return write_bvh_folder(tmp_path_factory.mktemp("mocap"))


@pytest.fixture(scope="session")
def cutouts(mocap, tmp_path_factory):
    return Cutouts(mocap, tmp_path_factory.mktemp("cutouts"), count=1)
