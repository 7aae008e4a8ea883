"""Each probe, provoked through its library's public interface.

A failure here means that a library has changed something private that ``probes.py`` reads.
"""

import ctypes
import inspect
import os
import runpy
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from llvmlite import binding
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as global_hooks
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import GATConv, MessagePassing

from meshgraph.ops.runtime import probes
from tests.processes import quiet_python

EDGES = torch.tensor([[0, 1], [1, 0]])


def test_every_probe_has_a_test():
    this_file = Path(__file__).read_text()
    for name, _ in inspect.getmembers(probes, inspect.isroutine):
        assert f"def test_{name}" in this_file


def answer_inside(transform, probe):
    """What ``probe()`` returns in a function that is run by ``transform(function, x)``."""
    answers = []

    def function(x):
        answers.append(probe())
        return x.sum()

    transform(function, torch.ones(2))
    return answers[0]


def under_grad(function, x):
    return torch.func.grad(function)(x)


def under_vmap(function, x):
    return torch.func.vmap(function)(x)


@pytest.mark.parametrize("transform", [under_grad, under_vmap])
def test_in_function_transform(transform):
    assert answer_inside(transform, probes.in_function_transform)
    assert not probes.in_function_transform()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_in_jit_trace():
    assert answer_inside(torch.jit.trace, probes.in_jit_trace)
    assert not probes.in_jit_trace()


def test_in_forward_ad():
    with forward_ad.dual_level():
        assert probes.in_forward_ad()
    assert not probes.in_forward_ad()


def test_count_dispatch_modes():
    with FlopCounterMode(display=False):
        assert probes.count_dispatch_modes()
    assert not probes.count_dispatch_modes()


def test_in_any_autocast():
    with torch.autocast("cpu"):
        assert probes.in_any_autocast()
    assert not probes.in_any_autocast()


def test_outside_function_transforms():
    def new_tensor_is_plain():
        tensor = torch.ones(1)
        return torch.func.debug_unwrap(tensor) is tensor

    def new_tensor_outside_is_plain():
        with probes.outside_function_transforms():
            return new_tensor_is_plain()

    assert not answer_inside(under_grad, new_tensor_is_plain)
    assert answer_inside(under_grad, new_tensor_outside_is_plain)


def test_edit_count():
    tensor = torch.zeros(3)
    before = probes.edit_count(tensor)
    tensor.add(1)
    assert probes.edit_count(tensor) == before
    tensor[1:].add_(1)
    assert probes.edit_count(tensor) > before


def test_is_view():
    tensor = torch.zeros(4)
    assert probes.is_view(tensor.view(2, 2))
    assert not probes.is_view(tensor)


def test_uncoalesced_entries():
    indices = torch.tensor([[1, 0, 1], [0, 1, 0]])
    values = torch.tensor([1.0, 2.0, 3.0])
    matrix = torch.sparse_coo_tensor(indices, values, check_invariants=True)
    found_indices, found_values = probes.uncoalesced_entries(matrix)
    assert torch.equal(found_indices, indices)
    assert torch.equal(found_values, values)


def test_torch_parallel_for():
    visits = []

    @ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
    def callback(first, last, data):
        visits.extend((index, data) for index in range(first, last))

    parallel_for = probes.torch_parallel_for()
    error = parallel_for(2, 7, 1, ctypes.cast(callback, ctypes.c_void_p), b"frame")
    assert error == 0
    assert sorted(visits) == [(index, b"frame") for index in range(2, 7)]


def test_is_batch_norm():
    for norm in (nn.BatchNorm1d(2), nn.BatchNorm2d(2), nn.SyncBatchNorm(2), nn.LazyBatchNorm3d()):
        assert probes.is_batch_norm(norm)
    for norm in (nn.InstanceNorm2d(2), nn.LayerNorm(2)):
        assert not probes.is_batch_norm(norm)


def test_own_parameters():
    layer = nn.Linear(2, 2, bias=False)
    assert probes.own_parameters(layer) == {"weight": layer.weight, "bias": None}
    assert probes.own_parameters(nn.Sequential(layer)) == {}


def test_own_buffers():
    module = nn.Module()
    module.register_buffer("present", torch.ones(2))
    module.register_buffer("absent", None)
    assert probes.own_buffers(module) == {"present": module.present, "absent": None}


def test_own_children():
    module = nn.Module()
    module.child = nn.Sequential(nn.ReLU())
    assert probes.own_children(module) == {"child": module.child}


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_has_hooks(kind):
    module = nn.ReLU()
    with getattr(module, f"register_{kind}_hook")(print):
        assert probes.has_hooks(module)
    assert not probes.has_hooks(module)


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_has_hooks_of_all_modules(kind):
    module = nn.ReLU()
    with getattr(global_hooks, f"register_module_{kind}_hook")(print):
        assert probes.has_hooks(module)
    assert not probes.has_hooks(module)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "edge_update"])
@pytest.mark.parametrize("kind", ["forward", "forward_pre"])
def test_has_message_hooks(step, kind):
    layer = GATConv(2, 2)
    with getattr(layer, f"register_{step}_{kind}_hook")(print):
        assert probes.has_message_hooks(layer)
    assert not probes.has_message_hooks(layer)


class SendsSource(MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j):
        return x_j


class SendsTarget(SendsSource):
    def message(self, x_i):
        return x_i


@pytest.mark.parametrize("apply_sigmoid", [True, False])
def test_explainer_mask(apply_sigmoid):
    layer = SendsSource()
    set_masks(layer, torch.tensor([0.25, 2.0]), EDGES, apply_sigmoid=apply_sigmoid)
    out = layer(torch.ones(2, 1), EDGES)
    weight_of_each_edge = out[EDGES[1], 0]
    assert torch.equal(probes.explainer_mask(layer), weight_of_each_edge)


def test_copy_message_signatures():
    x = torch.tensor([[1.0], [2.0]])
    layer = SendsSource()
    fresh = SendsTarget()
    layer.__class__ = SendsTarget
    with pytest.raises(TypeError):
        MessagePassing.propagate(layer, EDGES, x=x)

    attributes = set(vars(layer))
    probes.copy_message_signatures(fresh, layer)
    assert torch.equal(MessagePassing.propagate(layer, EDGES, x=x), x)
    assert set(vars(layer)) == attributes


def test_mobile_block_classes():
    net = pytest.importorskip("timm").create_model("mobilenetv2_050")
    assert probes.mobile_block_classes() == (type(net.blocks[0][0]), type(net.blocks[1][0]))


def test_output_stages():
    timm = pytest.importorskip("timm")
    net = timm.create_model("mobilenetv2_050", features_only=True, out_indices=(1, 3)).eval()
    image = torch.randn(1, 3, 32, 32)

    by_stage = [net.bn1(net.conv_stem(image))]
    for stage in net.blocks:
        by_stage.append(stage(by_stage[-1]))
    for stage, expected in zip(probes.output_stages(net), net(image), strict=True):
        assert torch.equal(by_stage[stage], expected)


@pytest.mark.skipif("NUMBA_CPU_FEATURES" in os.environ, reason="the environment overrides them")
def test_numba_cpu_features_are_the_hosts():
    host = binding.get_host_cpu_features().flatten()
    assert set(probes.numba_cpu_features().split(",")) == set(host.split(","))


def test_numba_cpu_features_follow_the_environment(tmp_path):
    code = "from meshgraph.ops.runtime import probes; print(probes.numba_cpu_features())"
    assert quiet_python(tmp_path, "-c", code, NUMBA_CPU_FEATURES="+sse2").strip() == "+sse2"


def test_numba_without_allocator():
    def allocate():
        return np.ones(3)[0]

    assert numba.njit(allocate)() == 1
    with pytest.raises(numba.TypingError, match="ones"):
        numba.njit(allocate, **probes.numba_without_allocator())()


DOUBLE = "def double(x): return 2 * x"
INT_TO_INT = numba.int64(numba.int64)


def test_compile_callback_caches(tmp_path):
    (tmp_path / "double.py").write_text(DOUBLE)
    function = runpy.run_path(tmp_path / "double.py", run_name=__name__)["double"]
    for expected_hits in (0, 1):
        callback = probes.compile_callback(function, INT_TO_INT, {})
        assert callback.cache_hits == expected_hits
        assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(callback.address)(21) == 42


def test_compile_callback_without_a_place_for_the_cache():
    scope = {}
    exec(DOUBLE, scope)  # a function with no file has no folder for its cache
    assert probes.compile_callback(scope["double"], INT_TO_INT, {}).ctypes(21) == 42
