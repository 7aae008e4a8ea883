"""Threads, forks, the disk cache and other instruction sets."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from meshgraph.ops import sparse_attention
from meshgraph.ops.runtime.cpu import kernel
from tests.processes import ROOT
from tests.reference import random_edges

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and XDG_CACHE_HOME")

FIRST_CALL = """
import torch
import meshgraph.ops

x = torch.randn(4, 1, 4)
out = meshgraph.ops.sparse_attention(x, x, x, torch.tensor([[2], [1]]))
assert torch.equal(out[1], x[2])
print(meshgraph.ops.__file__)
"""
KERNELS_IN_FIRST_CALL = 2  # one sorts the edges, and one attends


def attend(seed):
    x = torch.randn(2000, 2, 8, generator=torch.Generator().manual_seed(seed))
    scattered_edges = torch.arange(32000).view(2, -1) * 7919 % 1999
    return sparse_attention(x, x, x, scattered_edges)


def test_concurrent_calls():
    with ThreadPoolExecutor(4) as pool:
        for seed, found in enumerate(pool.map(attend, range(16))):
            assert torch.equal(found, attend(seed))


@needs_linux
def test_inside_and_beside_forked_workers():
    expected = [attend(seed) for seed in range(4)]
    loader = torch.utils.data.DataLoader(
        range(4),
        batch_size=None,
        collate_fn=attend,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    for seed, found in enumerate(loader):
        assert torch.equal(found, expected[seed])
        assert torch.equal(found, attend(seed))


def test_follows_the_thread_setting(monkeypatch):
    parallel_for = mock.Mock(wraps=kernel._parallel_for)
    monkeypatch.setattr(kernel, "_parallel_for", parallel_for)
    x = torch.randn(2000, 2, 8)
    edges = random_edges(2000, 2000, 20000)

    original_count = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            sparse_attention(x, x, x, edges)
    finally:
        torch.set_num_threads(original_count)

    threads = [call.args[1] for call in parallel_for.call_args_list]
    assert threads == [1, 1, 3]  # the first call sorts the edges


@pytest.fixture
def package_copy(tmp_path):
    """A folder with a copy of the package in which nothing has been compiled."""
    ignore = shutil.ignore_patterns("__pycache__", "*.safetensors")
    shutil.copytree(ROOT / "meshgraph", tmp_path / "meshgraph", ignore=ignore)
    return tmp_path


def count_cache_hits(folder):
    """How many kernels a new process loads from disk. The user's cache is ``folder/cache``."""
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= {"XDG_CACHE_HOME": str(folder / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", FIRST_CALL], cwd=folder, env=env, text=True
    )
    imported_from = output.splitlines()[-1]
    assert imported_from.startswith(str(folder))
    return output.count("[cache] data loaded")


@needs_linux
@pytest.mark.parametrize("writable_home", [True, False])
def test_disk_cache_with_a_package_that_cannot_be_written(package_copy, writable_home):
    # A file in the way of a folder stops root too.
    (package_copy / "meshgraph/ops/runtime/cpu/__pycache__").touch()
    if not writable_home:
        (package_copy / "cache").touch()

    assert count_cache_hits(package_copy) == 0
    assert count_cache_hits(package_copy) == (KERNELS_IN_FIRST_CALL if writable_home else 0)


def test_an_edit_outside_the_kernels_own_files_compiles_them_again(package_copy):
    assert count_cache_hits(package_copy) == 0
    assert count_cache_hits(package_copy) == KERNELS_IN_FIRST_CALL

    with (package_copy / "meshgraph/ops/attention/scores.py").open("a") as constants:
        constants.write("# edited\n")
    assert count_cache_hits(package_copy) == 0


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() != "AVX512", reason="already tested natively"
)
def test_kernels_with_narrower_registers():
    env = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    folders = ["tests/ops", "tests/nn", "tests/models"]
    names = "(head_sizes or dtypes) and cpu or dense_formula or one_kernel_equals"
    command = [sys.executable, "-m", "pytest", "-q", *folders, "-k", names]
    subprocess.run(command, cwd=ROOT, env=env, check=True)
