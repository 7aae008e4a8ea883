"""The block backend's custom op. ``tests/ops/attention`` judges its results."""

import pytest
import torch

from meshgraph.ops.block_attention import BlockInputs
from tests.backends import TRITON_BACKENDS, device_of
from tests.ops.attention.cases import random_leaf, random_qkv
from tests.reference import random_edges


@pytest.mark.skipif(not TRITON_BACKENDS, reason="needs Triton")
def test_opcheck_of_the_block_op():
    inputs = BlockInputs(
        *random_qkv("block"),
        edge_index=random_edges(9, 7, 30).to(device_of("block")),
        bias=random_leaf("block", 2, 30, 2),
        keep=None,
        scale=0.5,
        keep_scale=1.0,
    )
    torch.library.opcheck(torch.ops.meshgraph.block_attention, tuple(inputs))
