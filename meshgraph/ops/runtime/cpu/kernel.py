"""Compiles numba functions, caches them on disk and runs them on PyTorch's thread pool.

Kernels run through ``torch_parallel_for``, part of PyTorch's stable C interface. A pool of numba's
own would fight PyTorch's spinning threads for the cores, ignore ``torch.set_num_threads`` and abort
in forked DataLoader workers.
"""

import contextlib
import ctypes
import functools
import hashlib
import inspect
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import torch
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from meshgraph.ops.runtime.cpu.array import Array
from meshgraph.ops.runtime.cpu.record import Record, read_record
from meshgraph.ops.runtime.cpu.vector import I64, Builder

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_MIN_WORK_PER_THREAD = 50_000  # multiply-adds; for less, waking a thread costs more than it saves

inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Decorates a function that kernels call."""

_LIBRARY = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}.get(
    sys.platform, "libtorch_cpu.so"
)
_parallel_for = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / _LIBRARY)).torch_parallel_for
_parallel_for.argtypes = [*[ctypes.c_int64] * 3, ctypes.c_void_p, ctypes.c_char_p]


def thread_count(work: int) -> int:
    """How many threads a job of ``work`` multiply-adds deserves."""
    return min(torch.get_num_threads(), work // _MIN_WORK_PER_THREAD + 1)


@intrinsic
def _claim(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        counter = builder.inttoptr(args[0], I64.as_pointer())
        return builder.atomic_rmw("add", counter, I64(1), "monotonic")

    return types.int64(address), generate


# Each kernel has a copy of _run_tasks in which these two are its own.
_body: Any = None
_FRAME: Any = None


def _run_tasks(first: int, last: int, frame: int) -> None:
    """Each thread works through its own run of tasks, then helps with the others' runs."""
    counters, tasks, threads, args = read_record(frame, _FRAME)
    for thread in range(first, last):
        for turn in range(threads):
            owner = (thread + turn) % threads
            while True:
                task = owner * tasks // threads + _claim(frame + counters + 64 * owner)
                if task >= (owner + 1) * tasks // threads:
                    break
                _body(task, thread, *args)


@functools.cache
def _source_digest() -> str:
    """Numba notices edits to one file only, and a kernel is made of several."""
    runtime = Path(__file__).parent
    ops = runtime.parents[1]
    sources = sorted([*runtime.glob("*.py"), *ops.glob("*/cpu*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class Kernel:
    """``function(task, thread, *args)``, compiled for one choice of argument types.

    Tasks run in any order on any thread, so each must own what it writes. That also makes results
    independent of the thread count.

    Args:
        function: Its annotations name the argument types: ``int``, ``float``, ``Index`` (an int32
            vector) or a key of ``kinds``.
        kinds: The array and table types that this specialisation uses.
    """

    def __init__(self, function: Callable[..., None], **kinds: Any) -> None:
        known = {
            "int": types.int64,
            "float": types.float64,
            "Index": Array(torch.int32, 1),
            **kinds,
        }
        parameters = list(inspect.signature(function).parameters.values())[2:]
        self._record = Record([known[parameter.annotation] for parameter in parameters])
        frame = types.Tuple((*[types.int64] * 3, self._record.type))
        scope = {**globals(), "_body": inline(function), "_FRAME": frame}
        entry = FunctionType(_run_tasks.__code__, scope)
        # One cache file for each specialisation, so concurrent processes cannot mix them up.
        identity = f"{function.__module__}{frame}{_source_digest()}".encode()
        entry.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity).hexdigest()[:20]}"
        self._compiled = CFunc(entry, ((types.int64,) * 3, types.void), {}, _OPTIONS)
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            self._compiled.enable_caching()
        self._compiled.compile()
        self._address = self._compiled.address

    def __call__(self, tasks: int, threads: int, *args: Any) -> None:
        packed = self._record.pack(args)
        threads = min(threads, tasks)
        # The task counters follow the arguments, each on a cache line of its own.
        header = struct.pack("qqq", 24 + len(packed) + 64, tasks, threads)
        _parallel_for(0, threads, 1, self._address, header + packed + bytes(64 * threads + 64))
