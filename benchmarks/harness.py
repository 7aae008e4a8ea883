"""Times contenders against each other: checked for agreement first, then interleaved."""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

Run = Callable[[], Tensor]
Entry = tuple[str, str, Callable[[], Any], str, Callable[[], Any]]

_ROUNDS, _FEWEST_ROUNDS = 9, 3
_TURN_SECONDS = 0.02  # a quick contender repeats its call for this long in each round
_BUDGET_SECONDS = 1.5  # a slow one sits out the rounds after it has used this much


class Unavailable(Exception):
    """A contender cannot run this case. The message becomes its row."""


@dataclass
class Case:
    """One problem, and the ways to solve it.

    Attributes:
        labels: What tells this case from the others in its suite.
        contenders: For each name, a function that prepares and returns the call to time. The first
            contender is meshgraph's default, and the reference for agreement.
        leaves: The tensors to differentiate by. Without any, only the forward pass is timed.
        floor: A call that only touches the data once; timed, but not compared.
        step: Turns a contender's call into a whole training step, which is then all that is timed.
        forward: Whether to time the forward pass alone as well, where there are leaves.
        tolerance: The largest error, relative to the norm of the reference; ``None`` for networks
            that do one job with different weights.
    """

    labels: dict[str, Any]
    contenders: dict[str, Callable[[], Run]]
    leaves: Sequence[Tensor] = ()
    floor: Run | None = None
    step: Callable[[Run], Any] | None = None
    tolerance: float | None = 1e-3
    forward: bool = True
    passes: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.passes = (
            ("both",)
            if self.step or not self.forward
            else ("forward", "both")
            if self.leaves
            else ("forward",)
        )


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Milliseconds, with the GPU's queue drained before and after, and the call's result."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    result = call()
    wait()
    return 1e3 * (time.perf_counter() - start), result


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
    return max(
        accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())), default=0
    )


def _check_agreement(
    name: str, found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float
) -> None:
    # Some gradients are zero but for rounding, such as that of a bias before a normalisation.
    norms = [float(b.detach().float().norm()) for b in expected]
    noise = max(1e-2 * max(norms[-2:]), 1e-3 * max(norms[1:], default=0))
    for number, (a, b) in enumerate(zip(found, expected, strict=True)):
        a, b = a.detach().float(), b.detach().float()
        error = float((a - b).norm()) / max(float(b.norm()), noise)
        if not error <= tolerance:
            raise AssertionError(f"{name} disagrees on result {number}: relative error {error:.1e}")


def _interleave(calls: dict[str, Callable[[], Any]]) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(_ROUNDS):
        for name, call in calls.items():
            if turn >= _FEWEST_ROUNDS and sum(samples[name]) > 1e3 * _BUDGET_SECONDS:
                continue
            times = [timed(call)[0]]
            while sum(times) < 1e3 * _TURN_SECONDS:
                times.append(timed(call)[0])
            samples[name].append(statistics.median(times))
    return samples


def _calls(
    case: Case, kind: str, runs: dict[str, Run], rows: dict[str, Any], device: torch.device
) -> dict[str, Any]:
    """Each contender's call for one kind of pass, warmed up and checked against the first."""
    calls, expected, incoming = {}, None, {}

    def forward(run: Run) -> list[Tensor]:
        with torch.no_grad():
            return [run()]

    def both(run: Run) -> list[Tensor]:
        out = run()
        if out.shape not in incoming:
            incoming[out.shape] = torch.randn_like(out)
        return [out, *torch.autograd.grad(out, case.leaves, incoming[out.shape])]

    for name, run in runs.items():
        call = lambda run=run: (forward if kind == "forward" else both)(run)  # noqa: E731
        try:
            first_ms, results = timed(call)
        except (
            NotImplementedError,
            torch.OutOfMemoryError,
            torch._dynamo.exc.TorchDynamoException,
        ) as error:
            if expected is None:
                raise
            rows[name][kind] = {"unavailable": str(error).strip().splitlines()[0][:160]}
            continue
        expected = expected or results
        if case.tolerance is not None:
            _check_agreement(name, results, expected, case.tolerance)
        del results
        rows[name][kind] = {"first_call_ms": round(first_ms, 3)}
        if kind == case.passes[-1]:
            rows[name][kind]["peak_bytes"] = peak_bytes(call, device)
        calls[name] = (lambda run=run: case.step(run)) if case.step else call
    return calls


def measure(case: Case, device: torch.device) -> dict[str, Any]:
    """The raw results of one case. Raises if contenders disagree."""
    torch.compiler.reset()
    gc.collect()
    rows: dict[str, Any] = {}
    runs = {}
    for name, prepare in case.contenders.items():
        try:
            prepare_ms, runs[name] = timed(prepare)
            rows[name] = {"prepare_ms": round(prepare_ms, 3)}
        except Unavailable as reason:
            rows[name] = {kind: {"unavailable": str(reason)} for kind in case.passes}
    for kind in case.passes:
        calls = _calls(case, kind, runs, rows, device)
        if case.floor and kind == "forward":
            calls["floor"], rows["floor"] = torch.no_grad()(case.floor), {kind: {}}
        for name, samples in _interleave(calls).items():
            rows[name][kind] |= {
                "ms": round(statistics.median(samples), 4),
                "rounds": [round(s, 4) for s in samples],
            }
    return {"case": case.labels, "contenders": rows}


@torch.no_grad()
def beside(
    labels: dict[str, Any], call: Callable[[], Any], name: str, other: Callable[[], Any]
) -> dict[str, Any]:
    """A row that sets ``call`` beside a peer or a floor, whose result need not be the same."""
    call(), other()
    ours, theirs = map(statistics.median, _interleave({"": call, name: other}).values())
    return {
        "case": labels,
        "ms": round(ours, 3),
        "beside": name,
        "its_ms": round(theirs, 3),
        "ratio": round(ours / theirs, 3),
    }
