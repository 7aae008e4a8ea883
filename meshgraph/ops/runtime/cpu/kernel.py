"""Compiles numba functions, caches them on disk and runs them on PyTorch's thread pool.

Kernels run through ``torch_parallel_for``, part of PyTorch's stable C interface. A pool of numba's
own would fight PyTorch's spinning threads for the cores, ignore ``torch.set_num_threads`` and abort
in forked DataLoader workers.
"""

import functools
import hashlib
import inspect
import struct
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import torch
from numba import types
from numba.extending import intrinsic

from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.cpu.array import CACHE_LINE, Array
from meshgraph.ops.runtime.cpu.record import Record, read_record
from meshgraph.ops.runtime.cpu.registers import I64, Builder

_OPTIONS: dict[str, Any] = {"error_model": "numpy", **probes.numba_without_allocator()}
_MIN_WORK_PER_THREAD = 50_000  # multiply-adds; for less, waking a thread costs more than it saves

# A call's frame is this header, the kernel's arguments, and then a task counter for each thread.
# The header holds the offset of the counters, the number of tasks and the number of threads.
_HEADER = struct.Struct("qqq")
_COMMON_KINDS = {"int": types.int64, "float": types.float64, "Index": Array(torch.int32, 1)}

inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Decorates a function that kernels call."""

_parallel_for = probes.torch_parallel_for()


def thread_count(work: int) -> int:
    """How many threads a job of ``work`` multiply-adds deserves."""
    return min(torch.get_num_threads(), work // _MIN_WORK_PER_THREAD + 1)


@intrinsic
def _fetch_and_increment(_: Any, address: Any) -> Any:
    """Atomically adds 1 to the int64 at ``address``, and returns what it held before."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        counter = builder.inttoptr(args[0], I64.as_pointer())
        return builder.atomic_rmw("add", counter, I64(1), "monotonic")

    return types.int64(address), generate


# Placeholders. Each kernel has a copy of _run_tasks, in whose globals these two are its own.
_body: Any = None
_FRAME_TYPE: Any = None


def _run_tasks(first_thread: int, last_thread: int, frame: int) -> None:
    """Each thread works through its own run of tasks, then helps with the others' runs."""
    counters_offset, tasks, threads, args = read_record(frame, _FRAME_TYPE)
    for thread in range(first_thread, last_thread):
        for turn in range(threads):
            owner = (thread + turn) % threads
            counter = frame + counters_offset + CACHE_LINE * owner
            while True:
                task = owner * tasks // threads + _fetch_and_increment(counter)
                if task >= (owner + 1) * tasks // threads:
                    break
                _body(task, thread, *args)


@functools.cache
def _source_digest() -> str:
    """A hash of every module of ``meshgraph.ops``.

    Numba notices edits to one file only, but a kernel inlines functions and constants from many.
    """
    ops = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for path in sorted(ops.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _entry_point(function: Callable[..., None], arguments: Record) -> FunctionType:
    """A copy of :func:`_run_tasks` that runs ``function``."""
    frame_type = types.Tuple((types.int64, types.int64, types.int64, arguments.type))
    scope = {**globals(), "_body": inline(function), "_FRAME_TYPE": frame_type}
    entry = FunctionType(_run_tasks.__code__, scope)

    # Numba names a cache file after the function. With one file for each specialisation,
    # concurrent processes cannot mix them up.
    identity = f"{function.__module__}{frame_type}{_source_digest()}"
    suffix = hashlib.sha256(identity.encode()).hexdigest()[:20]
    entry.__qualname__ = f"{function.__name__}_{suffix}"
    return entry


class Kernel:
    """``function(task, thread, *args)``, compiled for one choice of argument types.

    Tasks run in any order on any thread, so each must own what it writes. That also makes results
    independent of the thread count.

    Args:
        function: Its annotations name the argument types: ``int``, ``float``, ``Index`` (an int32
            vector) or a key of ``kinds``. It and all that it uses must lie in ``meshgraph.ops``,
            or the cache on disk will miss edits.
        kinds: The array and table types that this specialisation uses.
    """

    def __init__(self, function: Callable[..., None], **kinds: Any) -> None:
        kinds = _COMMON_KINDS | kinds
        _task, _thread, *parameters = inspect.signature(function).parameters.values()
        self._record = Record([kinds[parameter.annotation] for parameter in parameters])

        entry = _entry_point(function, self._record)
        signature = types.void(types.int64, types.int64, types.int64)
        self._compiled = probes.compile_callback(entry, signature, _OPTIONS)
        self._address = self._compiled.address

    def __call__(self, tasks: int, threads: int, *args: Any) -> None:
        """Runs the tasks ``0`` to ``tasks - 1`` on up to ``threads`` threads, and waits."""
        threads = min(threads, tasks)
        arguments = self._record.pack(args)
        # Each counter has a cache line of its own, and an empty one parts them from the arguments.
        counters = bytes(CACHE_LINE * (threads + 1))
        header = _HEADER.pack(_HEADER.size + len(arguments) + CACHE_LINE, tasks, threads)
        _parallel_for(0, threads, 1, self._address, header + arguments + counters)
