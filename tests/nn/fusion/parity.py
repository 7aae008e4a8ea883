"""Compares a model of fused attention layers with the same model of PyG's own."""

import torch
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv

from meshgraph.nn import SparseGATConv, SparseGATv2Conv, SparseTransformerConv
from tests.reference import assert_all_close, with_gradients

FUSED = {GATConv: SparseGATConv, GATv2Conv: SparseGATv2Conv, TransformerConv: SparseTransformerConv}


def assert_same_results(stock, fused, *args, leaves=(), **options):
    """The outputs agree, and so do their gradients by ``leaves`` and the parameters."""
    found = fused(*args, **options)
    expected = stock(*args, **options)

    if isinstance(expected, tuple):
        found_out, (found_edges, found_alpha) = found
        expected_out, (expected_edges, expected_alpha) = expected
        assert torch.equal(found_edges, expected_edges)
        found = [found_out, found_alpha]
        expected = [expected_out, expected_alpha]
    elif isinstance(expected, dict):
        found = found.values()
        expected = expected.values()

    assert_all_close(
        with_gradients(found, [*leaves, *fused.parameters()]),
        with_gradients(expected, [*leaves, *stock.parameters()]),
    )
