"""Times calls: on a given number of threads, and in turns."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from time import perf_counter
from typing import Any, NamedTuple

import torch

_ROUNDS = 9
_MIN_ROUNDS = 3
_TURN_SECONDS = 0.02  # a quick contender repeats its call for this long in each round
_BUDGET_SECONDS = 1.5  # a slow one skips the remaining rounds once it has used this much


class Call(NamedTuple):
    """Something to time, and the number of PyTorch's threads that it runs on."""

    function: Callable[[], Any]
    threads: int


@contextlib.contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def thread_counts() -> list[int]:
    """What a peer is tried on: all threads, half of them, and so on down to one."""
    all_threads = torch.get_num_threads()
    return [all_threads >> halvings for halvings in range(all_threads.bit_length())]


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Milliseconds, with the GPU's queue drained before and after, and the call's result."""
    synchronize = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    synchronize()
    start = perf_counter()
    result = call()
    synchronize()
    return 1e3 * (perf_counter() - start), result


def _median_of_turn(call: Call) -> float:
    with using_threads(call.threads):
        times = [timed(call.function)[0]]
        while sum(times) < 1e3 * _TURN_SECONDS:
            times.append(timed(call.function)[0])
    return statistics.median(times)


def interleave[Key](calls: Mapping[Key, Call]) -> dict[Key, list[float]]:
    """Each call's milliseconds in each round."""
    rounds: dict[Key, list[float]] = {key: [] for key in calls}
    for number in range(_ROUNDS):
        for key, call in calls.items():
            if number < _MIN_ROUNDS or sum(rounds[key]) < 1e3 * _BUDGET_SECONDS:
                rounds[key].append(_median_of_turn(call))
    return rounds


def replayed(call: Callable[[], Any]) -> Callable[[], Any]:
    """``call`` as a CUDA graph. Each replay fills the results that it gave when it was recorded."""
    # Capturing needs a warm-up call on a side stream.
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = call()

    def replay() -> Any:
        graph.replay()
        return results

    return replay


def peak_bytes(call: Callable[[], Any], device: torch.device) -> int:
    """The most tensor memory that the call holds at once, its results included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events), default=0)
