"""``meshgraph recover``."""

import numpy as np

from meshgraph.io import Video, read_mesh
from tests.cli.commands import assert_fails, run
from tests.photos import two_people


def test_each_person_in_a_photo_gets_a_mesh_and_arrays(tmp_path):
    two_people(15, 75).save(tmp_path / "pair.png")
    out = tmp_path / "out"
    run("recover", tmp_path / "pair.png", "-o", out, "--format=glb")

    assert len(list(out.iterdir())) == 5  # two files a person, and the overlay
    arrays = np.load(out / "pair_person1.npz")
    mesh = read_mesh(out / "pair_person1.glb")
    assert np.allclose(mesh.pos, arrays["vertices"] * [1, -1, -1])
    assert arrays["joint_names"][13] == "head"


def test_people_in_a_video_keep_their_numbers(video, tmp_path):
    run("recover", video, "-o", tmp_path, "--format=none", "--model=fast")

    for number in range(2):
        paths = tmp_path.glob(f"*_person{number}.npz")
        is_on_the_left = [np.load(path)["camera_centre"][0] < 800 for path in paths]
        assert len(is_on_the_left) == 15
        assert len(set(is_on_the_left)) == 1
    assert Video(tmp_path / "walk_rendered.mp4").length == 17


def test_refusals_give_a_cause_and_write_nothing(photo, tmp_path):
    assert_fails("recover", photo, "-o", photo, cause="name a folder")

    command = ["recover", photo, "-o", tmp_path / "out"]
    assert_fails(*command, "--box", 50, 50, 20, 90, cause="x0 < x1")
    assert_fails(*command, "--box", 700, 0, 800, 90, cause="outside the picture")
    assert list(tmp_path.iterdir()) == [photo]
