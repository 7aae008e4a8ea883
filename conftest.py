"""Set-up for the tests and for the examples in docstrings."""

import contextlib
import importlib.util
import os
from pathlib import Path

# Test processes share the cores, so a thread without work must not spin. PyTorch reads this once.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported

# Looking for examples in docstrings imports every module.
collect_ignore_glob = ["tests/ops/compile_for_gpus.py"]
_NEEDS = {"triton": ["ops/runtime/gpu/*", "ops/*/triton*"], "lightning": ["training/*"]}
for package, patterns in _NEEDS.items():
    if importlib.util.find_spec(package) is None:
        collect_ignore_glob += [f"meshgraph/{pattern}" for pattern in patterns]

with contextlib.suppress(ImportError):  # the kernels' own tests run without it
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, max_examples=25, database=None
    )
    settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(scope="session")
def body():
    from meshgraph.graphs import Body

    return Body.default()


@pytest.fixture(scope="session")
def user_files():
    if "MESHGRAPH_DATA" not in os.environ:
        pytest.skip("MESHGRAPH_DATA does not name the folder of real data")
    return Path(os.environ["MESHGRAPH_DATA"]) / "user-files"
