"""SemGCN's checkpoints, judged by its network written out from its definitions."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from meshgraph.graphs import Skeleton
from meshgraph.weights.published import load_semgcn
from tests.reference import assert_all_close

JOINTS = 16
CHANNELS = 8
BLOCKS = 2
# The non-local layers pool their keys and values over these pairs of joints.
PAIRS = torch.tensor([[2, 3], [5, 6], [1, 4], [0, 7], [8, 9], [14, 15], [11, 12], [10, 13]])


class ReferenceSemGCN:
    """Draws each weight as it needs it, and keeps it in ``state`` under SemGCN's name."""

    def __init__(self, non_local):
        self.non_local = non_local
        self.state = {}
        source, target = Skeleton.named("h36m16").edge_index
        self.adjacency = torch.eye(JOINTS, dtype=torch.bool)
        self.adjacency[source, target] = True

    def weight(self, key, *shape):
        return self.state.setdefault(key, 0.4 * torch.randn(shape))

    def graph_conv(self, key, x, outputs):
        edge_logits = self.weight(f"{key}.e", 1, int(self.adjacency.sum()))
        logits = torch.full((JOINTS, JOINTS), -torch.inf)
        attention = logits.masked_scatter(self.adjacency, edge_logits).softmax(1)
        to_self = attention.diag().diag()
        to_neighbours = attention - to_self

        self_weight, neighbour_weight = self.weight(f"{key}.W", 2, x.shape[-1], outputs)
        bias = self.weight(f"{key}.bias", outputs)
        return to_self @ x @ self_weight + to_neighbours @ x @ neighbour_weight + bias

    def batch_norm(self, key, x):
        variance = self.state.setdefault(f"{key}.running_var", torch.rand(CHANNELS) + 0.5)
        mean = self.weight(f"{key}.running_mean", CHANNELS)
        gain = self.weight(f"{key}.weight", CHANNELS)
        bias = self.weight(f"{key}.bias", CHANNELS)
        return (x - mean) / (variance + 1e-5).sqrt() * gain + bias

    def unit(self, key, x):
        x = self.graph_conv(f"{key}.gconv", x, CHANNELS)
        return self.batch_norm(f"{key}.bn", x).relu()

    def pointwise(self, key, x, outputs):
        kernel = self.weight(f"{key}.weight", outputs, x.shape[-1], 1)
        return x @ kernel[..., 0].T + self.weight(f"{key}.bias", outputs)

    def non_local_block(self, name, x):
        prefix = f"{name}.nonlocal"
        query = self.pointwise(f"{prefix}.theta", x, CHANNELS // 2)
        key = self.pointwise(f"{prefix}.phi.0", x, CHANNELS // 2)[:, PAIRS].amax(2)
        value = self.pointwise(f"{prefix}.g.0", x, CHANNELS // 2)[:, PAIRS].amax(2)

        query_with_key = torch.cat(torch.broadcast_tensors(query[:, :, None], key[:, None]), -1)
        score_weight = self.weight(f"{prefix}.concat_project.0.weight", 1, CHANNELS, 1, 1)
        scores = (query_with_key @ score_weight.flatten()).relu() / len(PAIRS)

        update = self.pointwise(f"{prefix}.W.0", scores @ value, CHANNELS)
        return x + self.batch_norm(f"{prefix}.W.1", update)

    def __call__(self, x):
        x = self.unit("gconv_input.0", x)
        if self.non_local:
            x = self.non_local_block("gconv_input.1", x)

        for block in range(BLOCKS):
            index = 2 * block if self.non_local else block
            hidden = self.unit(f"gconv_layers.{index}.gconv1", x)
            x = x + self.unit(f"gconv_layers.{index}.gconv2", hidden)
            if self.non_local:
                x = self.non_local_block(f"gconv_layers.{index + 1}", x)
        return self.graph_conv("gconv_output", x, 3)


def save_as_python_2_did(path, state):
    content = {"state_dict": state, "epoch": 3, "note": "AAAA", "error": np.float64(42.1)}
    torch.save(content, path, _use_new_zipfile_serialization=False)

    # Python 2 pickles raw bytes as a string, so put such a string in the note's place.
    pickled_note = b"X\x04\0\0\0AAAA"
    pickled_bytes = b"U\x04\xff\xfe\xfd\xfc"
    path.write_bytes(path.read_bytes().replace(pickled_note, pickled_bytes))


@pytest.mark.parametrize("non_local", [False, True])
def test_semgcn_checkpoints_by_their_published_keys(tmp_path, non_local):
    path = tmp_path / "ckpt.pth.tar"
    reference = ReferenceSemGCN(non_local)
    joints_2d = torch.randn(3, JOINTS, 2)
    joints_3d = reference(joints_2d)
    save_as_python_2_did(path, reference.state)

    with_confidence = functional.pad(joints_2d, (0, 1), value=1)
    found = load_semgcn(path)(with_confidence)
    assert_all_close([found], [joints_3d - joints_3d[:, :1]])

    torch.save({"state_dict": reference.state, "hook": print}, path)
    with pytest.raises(ValueError, match="not a SemGCN checkpoint"):
        load_semgcn(path)
