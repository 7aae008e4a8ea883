"""Inputs for the commands. ``tests.photos`` needs an extra, so it is imported only when used."""

import pytest
from PIL import Image

from meshgraph.io.video import write_video


@pytest.fixture
def photo(tmp_path):
    """A picture of one person, alone in ``tmp_path``."""
    from tests.photos import film

    frames, _ = film()
    path = tmp_path / "a.png"
    frames[0].save(path)
    return path


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """1600 x 900 at 10 fps. Two people walk for 15 frames, one in each half; then 2 are empty."""
    pytest.importorskip("av")
    from tests.photos import two_people

    walking = [two_people(frame, 60 + frame) for frame in range(0, 30, 2)]
    empty = Image.new("RGB", (640, 360), "grey")
    frames = [frame.resize((1600, 900)) for frame in [*walking, empty, empty]]

    path = tmp_path_factory.mktemp("video") / "walk.mp4"
    write_video(path, frames, fps=10)
    return path
