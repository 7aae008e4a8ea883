"""Sets contenders against each other: checked for agreement first, then timed in turns.

A contender is one implementation, and a peer is a contender other than meshgraph. On a CPU every
peer runs on each of several thread counts, and its best one counts.
"""

import functools
import gc
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from benchmarks.timing import (
    Call,
    interleave,
    peak_bytes,
    replayed,
    thread_counts,
    timed,
    using_threads,
)

type Run = Callable[[], Tensor]
type Setting = tuple[str, int]
"""A contender's name and its number of threads."""

_CANNOT_RUN = (NotImplementedError, torch.OutOfMemoryError, torch._dynamo.exc.TorchDynamoException)


class Unavailable(Exception):
    """A contender cannot run this case. The message becomes its row."""


@dataclass
class Case:
    """One problem, and the ways to solve it.

    Attributes:
        labels: What tells this case from the others in its suite.
        contenders: For each name, a function that prepares and returns the call to time. The first
            contender is meshgraph's default, and the reference for agreement.
        leaves: The tensors that get gradients. Without any, only the forward pass is timed.
        floor: A lower bound: a call that only touches the data once. Its result is not checked.
        step: Turns a contender's call into a whole training step, which is then all that is timed.
        forward: Whether to time the forward pass alone as well, where there are leaves.
        replay: Whether, on a GPU, to time both passes as a CUDA graph too.
        tolerance: The largest error, relative to the norm of the reference.
        other_networks: Contenders that do the same job with another architecture. They are not
            peers: they need not agree, and no speed-up is claimed over them.
    """

    labels: dict[str, Any]
    contenders: dict[str, Callable[[], Run]]
    leaves: Sequence[Tensor] = ()
    floor: Run | None = None
    step: Callable[[Run], Any] | None = None
    tolerance: float = 1e-3
    forward: bool = True
    replay: bool = False
    other_networks: Sequence[str] = ()

    def passes(self, device: torch.device) -> list[str]:
        wanted = {
            "forward": self.forward and not self.step,
            "both": bool(self.leaves),
            "replay": self.replay and device.type == "cuda",
        }
        return [kind for kind in wanted if wanted[kind]]


def compiled(function: Callable[..., Any], dynamic: bool = False) -> Any:
    """``torch.compile`` for the current thread count, which Inductor builds into its loops."""
    options = {"cpp.threads": torch.get_num_threads()}
    return torch.compile(function, dynamic=dynamic, options=options)


def _check_agreement(
    name: str, found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float
) -> None:
    # Some gradients are zero but for rounding, such as that of a bias before a normalisation.
    # So errors are relative to a norm of at least `min_norm`.
    norms = [float(b.float().norm()) for b in expected]
    min_norm = max(1e-2 * max(norms[-2:]), 1e-3 * max(norms[1:], default=0))
    for number, (a, b) in enumerate(zip(found, expected, strict=True)):
        error = float((a.float() - b.float()).norm()) / max(norms[number], min_norm)
        if not error <= tolerance:
            raise AssertionError(f"{name} disagrees on result {number}: relative error {error:.1e}")


def _make_pass(case: Case, kind: str) -> Callable[[Run], list[Tensor]]:
    """A function that runs a contender as this kind of pass, and returns output and gradients."""
    grad_out_by_shape = {}

    @torch.no_grad()
    def forward(run: Run) -> list[Tensor]:
        return [run()]

    def both(run: Run) -> list[Tensor]:
        out = run()
        if out.shape not in grad_out_by_shape:
            grad_out_by_shape[out.shape] = torch.randn_like(out)
        return [out.detach(), *torch.autograd.grad(out, case.leaves, grad_out_by_shape[out.shape])]

    return forward if kind == "forward" else both


def _at_best_threads(rounds: dict[int, list[float]]) -> dict[str, Any]:
    """A contender's times, from its rounds on each number of threads."""
    medians = {threads: statistics.median(ms) for threads, ms in rounds.items()}
    best = min(medians, key=medians.__getitem__)
    return {
        "ms": round(medians[best], 4),
        "threads": best,
        "ms_by_threads": {str(threads): round(ms, 4) for threads, ms in medians.items()},
        "rounds": [round(ms, 4) for ms in rounds[best]],
    }


def _measure_pass(
    case: Case, kind: str, runs: dict[Setting, Run], device: torch.device
) -> dict[str, dict[str, Any]]:
    """Each contender's measurements, at its best number of threads."""
    one_pass = _make_pass(case, kind)
    measurements: dict[str, dict[str, Any]] = {}
    calls: dict[Setting, Call] = {}
    first_calls: dict[Setting, float] = {}
    expected = None
    for (name, threads), run in runs.items():
        call = functools.partial(one_pass, run)
        try:
            with using_threads(threads):
                call = replayed(call) if kind == "replay" else call
                first_calls[name, threads], results = timed(call)
        except _CANNOT_RUN as error:
            if expected is None:
                raise
            measurements[name] = {"unavailable": str(error).strip().splitlines()[0][:160]}
            continue
        expected = expected or results
        if name not in case.other_networks:
            _check_agreement(name, results, expected, case.tolerance)
        del results
        calls[name, threads] = Call(call, threads)

    timed_calls = dict(calls)
    if case.step:
        for setting, call in calls.items():
            timed_calls[setting] = Call(functools.partial(case.step, runs[setting]), call.threads)
    if case.floor and kind == "forward":
        for threads in _threads_for("floor", device):
            timed_calls["floor", threads] = Call(torch.no_grad()(case.floor), threads)
    rounds = interleave(timed_calls)

    for name in dict.fromkeys(name for name, _ in rounds):
        by_threads = {threads: ms for (other, threads), ms in rounds.items() if other == name}
        measurements[name] = _at_best_threads(by_threads)
        best = measurements[name]["threads"]
        if name != "floor":
            measurements[name]["first_call_ms"] = round(first_calls[name, best], 3)
        if name != "floor" and kind == "both":
            with using_threads(best):
                measurements[name]["peak_bytes"] = peak_bytes(calls[name, best].function, device)
    return measurements


def _threads_for(name: str, device: torch.device) -> list[int]:
    """The thread counts to try. meshgraph runs only as users get it, on all threads."""
    if device.type != "cpu" or name.startswith("meshgraph"):
        return [torch.get_num_threads()]
    return thread_counts()


# Past its limit Dynamo would quietly run a compiled peer eagerly.
@torch._dynamo.config.patch(recompile_limit=64, fail_on_recompile_limit_hit=True)
def measure(case: Case, device: torch.device) -> dict[str, Any]:
    """The raw results of one case. Raises if contenders disagree."""
    torch.compiler.reset()
    gc.collect()
    rows: dict[str, Any] = {name: {} for name in case.contenders}
    runs: dict[Setting, Run] = {}
    for name, prepare in case.contenders.items():
        try:
            for threads in _threads_for(name, device):
                with using_threads(threads):
                    prepare_ms, runs[name, threads] = timed(prepare)
                rows[name].setdefault("prepare_ms", round(prepare_ms, 3))
        except Unavailable as reason:
            rows[name] = {kind: {"unavailable": str(reason)} for kind in case.passes(device)}
    for kind in case.passes(device):
        for name, measurements in _measure_pass(case, kind, runs, device).items():
            rows.setdefault(name, {})[kind] = measurements
    result = {"case": case.labels, "contenders": rows}
    if case.other_networks:
        result["other_networks"] = list(case.other_networks)
    return result


@torch.no_grad()
def beside(
    labels: dict[str, Any], call: Callable[[], Any], name: str, other: Callable[[], Any]
) -> dict[str, Any]:
    """A row that sets ``call`` beside a peer or a floor, whose result need not be the same."""
    call()
    other()
    calls = {threads: Call(other, threads) for threads in thread_counts()}
    rounds = interleave({"meshgraph": Call(call, torch.get_num_threads()), **calls})
    medians = {key: statistics.median(ms) for key, ms in rounds.items()}
    best = min(calls, key=medians.__getitem__)
    return {
        "case": labels,
        "ms": round(medians["meshgraph"], 3),
        "beside": name,
        "its_ms": round(medians[best], 3),
        "its_threads": best,
        "ratio": round(medians["meshgraph"] / medians[best], 3),
    }
