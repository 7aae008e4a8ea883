"""Saving and loading whole models."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.models import Lifter
from meshgraph.weights import load_model, save_model
from tests.reference import assert_all_close, randomize


@pytest.fixture
def checkpoint(tmp_path):
    path = tmp_path / "a.safetensors"
    save_model(path, Lifter(channels=16))
    return path


@pytest.mark.parametrize("network", ["sgat", "semgcn", "mlp"])
@pytest.mark.parametrize("encoding", ["frame", "person", "robust"])
def test_round_trip(tmp_path, network, encoding):
    model = randomize(Lifter(network, "h36m17", encoding, channels=16, blocks=1)).eval()
    save_model(tmp_path / "a.safetensors", model)
    loaded = load_model(tmp_path / "a.safetensors", "h36m17")

    keypoints = torch.rand(3, 17, 3)
    assert torch.equal(loaded(keypoints), model(keypoints))


def test_another_skeleton_is_refused(checkpoint):
    with pytest.raises(ValueError, match="wrong skeleton"):
        load_model(checkpoint, "coco17")


def test_bad_metadata_is_named(checkpoint):
    tensors, metadata = read_checkpoint(checkpoint)
    skeleton = metadata["skeleton"]
    reversed_skeleton = skeleton | {"names": skeleton["names"][::-1]}
    wider_config = metadata["config"] | {"channels": 32}

    for change, message in [
        ({"format_version": 2}, "format 2.*upgrade"),
        ({"format_version": None}, "not a meshgraph checkpoint"),
        ({"skeleton": reversed_skeleton}, "wrong skeleton"),
        ({"config": wider_config}, "does not hold the model"),
    ]:
        changed = {key: json.dumps(value) for key, value in (metadata | change).items()}
        save_file(tensors, checkpoint, changed)
        with pytest.raises(ValueError, match=message):
            load_model(checkpoint)


def test_a_truncated_file_is_named(checkpoint):
    content = checkpoint.read_bytes()
    for size in (0, 100, len(content) - 1):
        checkpoint.write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            load_model(checkpoint)


def test_a_checkpoint_of_version_0_1_opens_whole():
    """The file was written by that version, which gave this wrist for these keypoints."""
    model = load_model(Path(__file__).with_name("lifter-0.1.safetensors"))
    keypoints = torch.arange(51.0).view(1, 17, 3).square() % 23 + 1
    wrist = model(keypoints)[0, 16]
    assert_all_close([wrist], [torch.tensor([-0.000488, -0.003115, -0.008754])])
