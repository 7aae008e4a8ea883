"""The first call in a process, with an empty kernel cache and with a filled one."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

_SCRIPT = """
import time, torch
{setup}
start = time.perf_counter()
{call}.sum().backward()
print(1e3 * (time.perf_counter() - start))
"""
_FIRST_CALLS = {
    "sparse_attention": (
        "from meshgraph.ops import sparse_attention\n"
        "x, edges = torch.randn(6904, 8, 32, requires_grad=True), torch.randint(6904, (2, 60000))",
        "sparse_attention(x, x, x, edges)",
    ),
    "SGATNet": (
        "from meshgraph.models import SGATNet\nnet, x = SGATNet('h36m16'), torch.randn(64, 16, 2)",
        "net(x)",
    ),
}


def startup_rows(quick: bool) -> Iterator[dict[str, Any]]:
    """Forward and backward, with numba's import and the sorting of the graph."""
    for name in ["sparse_attention"] if quick else _FIRST_CALLS:
        setup, call = _FIRST_CALLS[name]
        command = [sys.executable, "-c", _SCRIPT.format(setup=setup, call=call)]
        with tempfile.TemporaryDirectory() as cache:
            env = os.environ | {"NUMBA_CACHE_DIR": cache}
            cold = float(subprocess.check_output(command, env=env))
            warm = float(subprocess.check_output(command, env=env))
        yield {
            "case": {"call": name},
            "first_ever_ms": round(cold),
            "later_process_ms": round(warm),
        }
