"""Threads, forks, the disk cache and other instruction sets."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import meshgraph
from meshgraph.ops import sparse_attention
from tests.reference import random_edges

ROOT = Path(meshgraph.__file__).parents[1]
FIRST_CALL = """
import torch
from meshgraph.ops import sparse_attention
from meshgraph.ops.attention import cpu as attention
x = torch.randn(4, 1, 4)
assert torch.equal(sparse_attention(x, x, x, torch.tensor([[2], [1]]))[1], x[2])
kernel = attention._kernel(attention._forward, x.dtype, 1, 4, 0)
print(attention.__file__, kernel._compiled.cache_hits)
"""


def attend(seed):
    x = torch.randn(2000, 2, 8, generator=torch.Generator().manual_seed(seed))
    return sparse_attention(x, x, x, (torch.arange(32000).view(2, -1) * 7919) % 1999)


def test_concurrent_calls():
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(attend, range(16)), map(attend, range(16))))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_inside_and_beside_forked_workers():
    expected = [attend(seed) for seed in range(4)]
    loader = torch.utils.data.DataLoader(
        range(4),
        None,
        collate_fn=attend,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    for seed, found in enumerate(loader):
        assert torch.equal(found, expected[seed]) and torch.equal(attend(seed), found)


def test_follows_the_thread_setting(monkeypatch):
    from meshgraph.ops.runtime.cpu import kernel

    asked, launch, threads = [], kernel._parallel_for, torch.get_num_threads()
    monkeypatch.setattr(
        kernel, "_parallel_for", lambda *args: asked.append(args[1]) or launch(*args)
    )
    x, edges = torch.randn(2000, 2, 8), random_edges(2000, 2000, 20000)
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            sparse_attention(x, x, x, edges)
    finally:
        torch.set_num_threads(threads)
    assert asked == [1, 1, 3]  # the first sorts the edges


@pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")
@pytest.mark.parametrize("writable_home", [True, False])
def test_disk_cache_with_a_package_that_cannot_be_written(tmp_path, writable_home):
    shutil.copytree(
        ROOT / "meshgraph", tmp_path / "meshgraph", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "meshgraph/ops/cpu/__pycache__").touch()  # a file in the way stops root too
    if not writable_home:
        (tmp_path / "cache").touch()
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | {
        "XDG_CACHE_HOME": str(tmp_path / "cache")
    }
    runs = [
        subprocess.check_output(
            [sys.executable, "-c", FIRST_CALL], cwd=tmp_path, env=env, text=True
        ).split()
        for _ in range(2)
    ]
    assert runs[0][0].startswith(str(tmp_path))
    assert [run[1] for run in runs] == ["0", "1" if writable_home else "0"]


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() != "AVX512", reason="already tested natively"
)
def test_kernels_with_narrower_registers():
    env = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    chosen = "(head_sizes or dtypes) and cpu or dense_formula or one_kernel_equals"
    tests = ["tests/ops", "tests/nn", "tests/models"]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests, "-k", chosen], cwd=ROOT, env=env, check=True
    )
