"""Sparse attention names what is wrong with a call."""

import pytest
import torch

from meshgraph.ops import AttentionPattern, sparse_attention
from tests.backends import TRITON_BACKENDS
from tests.ops.attention.cases import random_qkv
from tests.reference import random_edges

FEATURES = torch.zeros(4, 2, 8)
GOOD_CALL = {"q": FEATURES, "k": FEATURES, "v": FEATURES, "pattern": torch.tensor([[0, 1], [1, 2]])}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"pattern": torch.tensor([[4], [0]])}, IndexError, "source 4.*4 source nodes"),
        ({"pattern": torch.tensor([[0], [-1]])}, IndexError, "target -1"),
        ({"pattern": torch.tensor([[2**32], [0]])}, IndexError, "out of range"),
        ({"pattern": torch.tensor([[4], [0]]), "backend": "torch"}, IndexError, "source 4"),
        ({"pattern": torch.zeros(2, 3)}, TypeError, "int64 or int32"),
        ({"pattern": torch.zeros(3, 2, dtype=torch.long)}, ValueError, r"\[2, E\]"),
        ({"pattern": [[0], [1]]}, TypeError, "got list"),
        (
            {"pattern": AttentionPattern(torch.tensor([[0], [1]]), 5)},
            ValueError,
            "pattern has 5 sources",
        ),
        ({"q": FEATURES[0]}, ValueError, "must have shape"),
        ({"k": FEATURES[..., :4]}, ValueError, "must have shape"),
        ({"v": FEATURES[:3]}, ValueError, "must have shape"),
        (
            {"q": FEATURES.expand(2, 4, 2, 8), "k": FEATURES.expand(3, 4, 2, 8)},
            ValueError,
            "do not broadcast",
        ),
        ({"v": FEATURES.double()}, TypeError, "one floating-point dtype"),
        (dict.fromkeys("qkv", FEATURES.long()), TypeError, "one floating-point dtype"),
        (dict.fromkeys("qkv", FEATURES[..., :0]), ValueError, "at least one head"),
        ({"v": FEATURES.to("meta")}, ValueError, "one device"),
        ({"bias": torch.zeros(3, 2)}, ValueError, "bias must broadcast"),
        ({"bias": torch.zeros(2)}, ValueError, "bias must broadcast"),
        ({"bias": torch.ones(2, 2, dtype=torch.bool)}, TypeError, "floating-point"),
        ({"dropout_p": 1.5}, ValueError, "between 0 and 1"),
        ({"backend": "fast"}, ValueError, "backend must be one of"),
        (
            dict.fromkeys("qkv", torch.zeros(4, 1, 5000)) | {"backend": "cpu"},
            ValueError,
            "up to 2048 channels",
        ),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        sparse_attention(**(GOOD_CALL | change))


@pytest.mark.parametrize("backend", TRITON_BACKENDS)
def test_a_named_backend_says_why_it_cannot_serve(backend, monkeypatch):
    edges = random_edges(9, 7, 30)
    with pytest.raises(ValueError, match="got float64"):
        sparse_attention(*random_qkv(dtype=torch.float64), edges, backend=backend)

    if backend == "block":
        pattern = AttentionPattern(edges, (9, 7))
        with pytest.raises(ValueError, match="no attention weights"):
            sparse_attention(*random_qkv(backend), pattern, backend=backend, return_weights=True)

    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="needs CUDA tensors"):
        sparse_attention(*random_qkv(), edges, backend=backend)
