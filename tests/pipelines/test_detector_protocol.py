"""A user's own detector in the pipelines and commands, and which models those accelerate."""

import json

import numpy as np
import pytest
from PIL import Image

import meshgraph
from meshgraph.cli.detect import detect_files
from meshgraph.io.video import write_video
from meshgraph.models import PoseMachine
from meshgraph.models.backbones.timm_backbone import Backbone, FusedBackbone
from meshgraph.models.pose_machine import FusedStage
from meshgraph.pipelines.detection import Detector, detector, load_detector
from meshgraph.weights import ASSETS, load_model

pytest.importorskip("timm")


class DiagonalDetector:
    """Sees one person in any picture, along the middle half of its diagonal."""

    size = 100

    def __call__(self, picture):
        points = np.linspace(0.25, 0.75, 17)[:, None] * picture.size
        return np.column_stack([points, np.ones(17)])[None]


@pytest.fixture
def picture():
    return Image.new("RGB", (400, 200))


def test_detect_reads_the_image_for_a_users_detector():
    grey_array = np.zeros((200, 400), np.uint8)
    people = meshgraph.detect(grey_array, DiagonalDetector())
    assert people.shape == (1, 17, 3)
    assert people[0, 0].tolist() == [100, 50, 1]


def test_recover_takes_its_boxes_from_a_users_detector(picture):
    (person,) = meshgraph.recover(picture, detector=DiagonalDetector())
    np.testing.assert_allclose(person.box, [80, 30, 320, 170])


def test_the_command_writes_what_a_users_detector_finds(picture, tmp_path):
    picture.save(tmp_path / "photo.png")
    detect_files(tmp_path / "photo.png", tmp_path / "photo.json", model=DiagonalDetector())
    (person,) = json.loads((tmp_path / "photo.json").read_text())["people"]
    assert person["pose_keypoints_2d"][:3] == [100, 50, 1]


def test_the_command_gives_a_users_detector_each_frame(picture, tmp_path):
    pytest.importorskip("av")
    write_video(tmp_path / "film.mp4", [picture] * 3, 30)
    summary = detect_files(tmp_path / "film.mp4", tmp_path / "out", model=DiagonalDetector())
    assert "3 poses" in summary


@pytest.mark.parametrize("setting", [{"size": 500}, {"stages": 2}, {"threshold": 0.5}])
def test_a_pose_machines_settings_are_not_ignored_silently(picture, setting):
    with pytest.raises(ValueError, match="settings of a pose machine"):
        meshgraph.detect(picture, DiagonalDetector(), **setting)


def test_what_is_no_detector_is_refused(picture):
    with pytest.raises(TypeError, match="or a Detector"):
        meshgraph.detect(picture, object())


def test_a_preset_is_a_detector():
    fast = detector("fast", size=256)
    assert isinstance(fast, Detector)
    assert fast.size == 256


@pytest.mark.parametrize("source", ["fast", ASSETS / "pose_fast.safetensors"], ids=["name", "file"])
def test_a_loaded_machine_is_accelerated(source):
    machine = load_detector(source)
    assert type(machine.backbone) is FusedBackbone
    assert all(type(stage) is FusedStage for stage in machine.stages)


def test_a_given_machine_is_used_as_it_is():
    machine = load_model(ASSETS / "pose_fast.safetensors", kind=PoseMachine)
    assert detector(machine).machine is machine
    assert type(machine.backbone) is Backbone
