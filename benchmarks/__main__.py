"""Runs benchmark suites."""

from benchmarks.process import set_up

set_up()

import argparse
import itertools
import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.harness import Case, measure
from benchmarks.report import RESULTS
from benchmarks.running import record

# Each is imported when it runs, since some need more than the core dependencies.
SUITES = {
    "attention": "attention:body_cases",
    "scaling": "attention:scaling_cases",
    "deformable": "deformable:op_cases",
    "transformer": "layers:transformer_cases",
    "sgat": "layers:sgat_cases",
    "lifting": "lifting:lift_cases",
    "gat": "gat:model_cases",
    "density": "attention:density_cases",
    "pose": "pose:openpose_cases",
    "tucker": "pose:tucker_cases",
    "decoder": "deformer:decoder_cases",
    "deformer": "deformer:model_cases",
}
COMMANDS = {  # these yield finished rows of results, not cases with contenders
    "command": "lifting:command_rows",
    "startup": "startup:startup_rows",
    "pictures": "pictures:picture_rows",
    "capture": "pictures:capture_rows",
    "survey": "survey:survey_rows",
}
NAMES = [*SUITES, *COMMANDS]


def _select_cases(cases: Iterator[Case], numbers: Sequence[int] | None) -> Iterator[Case]:
    if numbers is None:
        return cases
    needed = itertools.islice(cases, max(numbers) + 1)
    return (case for number, case in enumerate(needed) if number in numbers)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="only the smallest cases")
    parser.add_argument("--cases", type=int, nargs="+", help="only these, counted from 0")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("benchmark-results"),
        help=f"the docs are made from benchmarks/{RESULTS.name}",
    )
    args = parser.parse_args()
    if unknown := set(args.suites) - set(NAMES):
        parser.error(f"unknown suite {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    torch.set_num_threads(args.threads)
    for suite in args.suites or NAMES:
        torch.manual_seed(0)
        function = pkgutil.resolve_name(f"benchmarks.{(SUITES | COMMANDS)[suite]}")
        if suite in COMMANDS:
            rows = function(args.quick)
        else:
            cases = function(args.device, args.quick)
            rows = (measure(case, args.device) for case in _select_cases(cases, args.cases))
        record(suite, rows, args.device, args.out)


if __name__ == "__main__":
    main()
