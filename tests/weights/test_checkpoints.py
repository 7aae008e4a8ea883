import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from meshgraph.graphs import Skeleton
from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.models import Lifter, ResidualMLP
from meshgraph.weights import load_model, save_model
from meshgraph.weights.published import load_semgcn
from tests.reference import assert_all_close, randomize


@pytest.mark.parametrize("network", ["sgat", "semgcn", "mlp"])
@pytest.mark.parametrize("encoding", ["frame", "person", "robust"])
def test_round_trip(tmp_path, network, encoding):
    model = randomize(Lifter(network, "h36m17", encoding, channels=16, blocks=1)).eval()
    save_model(tmp_path / "a.safetensors", model)
    keypoints = torch.rand(3, 17, 3)
    assert torch.equal(
        load_model(tmp_path / "a.safetensors", "h36m17")(keypoints), model(keypoints)
    )


def test_the_baseline_has_the_papers_size():
    assert round(sum(p.numel() for p in ResidualMLP("h36m16").parameters()), -4) == 4_290_000


def test_bad_checkpoints_are_named(tmp_path):
    path = tmp_path / "a.safetensors"
    save_model(path, Lifter(channels=16))
    content, (tensors, about) = path.read_bytes(), read_checkpoint(path)
    with pytest.raises(ValueError, match="wrong skeleton"):
        load_model(path, "coco17")
    backwards = about["skeleton"] | {"names": about["skeleton"]["names"][::-1]}
    for change, message in [
        ({"format_version": 2}, "format 2.*upgrade"),
        ({"format_version": None}, "not a meshgraph checkpoint"),
        ({"skeleton": backwards}, "wrong skeleton"),
        ({"config": about["config"] | {"channels": 32}}, "does not hold the model"),
    ]:
        save_file(
            tensors, path, {key: json.dumps(value) for key, value in (about | change).items()}
        )
        with pytest.raises(ValueError, match=message):
            load_model(path)
    for size in (0, 100, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            load_model(path)


@pytest.mark.parametrize("non_local", [False, True])
def test_semgcn_checkpoints_by_their_published_keys(tmp_path, non_local):
    """Makes the weights under SemGCN's names while computing its network from their definitions."""
    state, x = {}, torch.randn(3, 16, 2)
    linked = torch.eye(16, dtype=torch.bool).index_put(
        tuple(Skeleton.named("h36m16").edge_index), torch.tensor(True)
    )
    pairs = torch.tensor([[2, 3], [5, 6], [1, 4], [0, 7], [8, 9], [14, 15], [11, 12], [10, 13]])

    def new(key, *shape):
        return state.setdefault(key, 0.4 * torch.randn(shape))

    def conv(key, h, outputs):
        weights = (
            torch.full((16, 16), -torch.inf)
            .masked_scatter(linked, new(f"{key}.e", 1, 46))
            .softmax(1)
        )
        own, others = (h @ w for w in new(f"{key}.W", 2, h.shape[-1], outputs))
        return (
            weights.diag().unsqueeze(1) * own
            + (weights - weights.diag().diag()) @ others
            + new(f"{key}.bias", outputs)
        )

    def norm(key, h):
        variance = state.setdefault(f"{key}.running_var", torch.rand(8) + 0.5)
        return (h - new(f"{key}.running_mean", 8)) / (variance + 1e-5).sqrt() * new(
            f"{key}.weight", 8
        ) + new(f"{key}.bias", 8)

    def unit(key, h):
        return norm(f"{key}.bn", conv(f"{key}.gconv", h, 8)).relu()

    def pointwise(key, h, outputs):
        return h @ new(f"{key}.weight", outputs, h.shape[-1], 1)[..., 0].T + new(
            f"{key}.bias", outputs
        )

    def attend(key, h):
        query, keys, values = (
            pointwise(f"{key}.nonlocal.{name}", h, 4) for name in ("theta", "phi.0", "g.0")
        )
        joined = torch.cat(
            torch.broadcast_tensors(query.unsqueeze(2), keys[:, pairs].amax(2).unsqueeze(1)), -1
        )
        scores = (
            joined @ new(f"{key}.nonlocal.concat_project.0.weight", 1, 8, 1, 1).flatten()
        ).relu() / 8
        return h + norm(
            f"{key}.nonlocal.W.1",
            pointwise(f"{key}.nonlocal.W.0", scores @ values[:, pairs].amax(2), 8),
        )

    h = unit("gconv_input.0", x)
    h = attend("gconv_input.1", h) if non_local else h
    for n in range(0, 4 if non_local else 2, 1 + non_local):
        h = h + unit(f"gconv_layers.{n}.gconv2", unit(f"gconv_layers.{n}.gconv1", h))
        h = attend(f"gconv_layers.{n + 1}", h) if non_local else h
    expected = conv("gconv_output", h, 3)
    torch.save(
        {"state_dict": state, "epoch": 3, "note": "AAAA", "error": np.float64(42.1)},
        tmp_path / "ckpt.pth.tar",
        _use_new_zipfile_serialization=False,
    )
    content = (tmp_path / "ckpt.pth.tar").read_bytes()  # Python 2 pickles raw bytes as a string
    (tmp_path / "ckpt.pth.tar").write_bytes(
        content.replace(b"X\x04\0\0\0AAAA", b"U\x04\xff\xfe\xfd\xfc")
    )
    found = load_semgcn(tmp_path / "ckpt.pth.tar")(torch.nn.functional.pad(x, (0, 1), value=1))
    assert_all_close([found], [expected - expected[:, :1]])
    torch.save({"state_dict": state, "hook": print}, tmp_path / "ckpt.pth.tar")
    with pytest.raises(ValueError, match="not a SemGCN checkpoint"):
        load_semgcn(tmp_path / "ckpt.pth.tar")


def test_a_checkpoint_of_version_0_1_opens_whole():
    """The file was written by that version, with these joints for these keypoints."""
    model = load_model(Path(__file__).with_name("lifter-0.1.safetensors"))
    keypoints = torch.arange(51.0).view(1, 17, 3).square() % 23 + 1
    assert_all_close([model(keypoints)[0, 16]], [torch.tensor([-0.000488, -0.003115, -0.008754])])
