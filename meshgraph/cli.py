"""The ``meshgraph`` command. It only parses arguments, and imports the rest when it is needed."""

import argparse
import runpy
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from meshgraph import __version__

_HYDRA_COMMANDS = {
    "train": "train a model; takes Hydra overrides such as data.root=FOLDER",
    "evaluate": "score a checkpoint; takes Hydra overrides such as data.root=FOLDER",
}
_EXTRAS = {
    "hydra": "train",
    "lightning": "train",
    "omegaconf": "train",
    "h5py": "train",
    "av": "vision",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="meshgraph", description="Bodies as graphs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "turn 2D keypoints into a 3D animation"
    lift = commands.add_parser("lift", help=summary, description=summary)
    lift.add_argument(
        "input",
        type=Path,
        help="an OpenPose file or folder; AlphaPose, MMPose or COCO JSON; .npy or .npz",
    )
    lift.add_argument(
        "-o",
        "--output",
        type=Path,
        action="append",
        required=True,
        help=".bvh, .npz, or a preview: .png, .gif, .mp4; may be repeated",
    )
    lift.add_argument(
        "--skeleton", help="the keypoints' layout, such as body25b, if it cannot be told"
    )
    lift.add_argument(
        "--person", type=int, default=0, help="whom to take, from 0 for the most prominent"
    )
    lift.add_argument(
        "--fps", type=float, default=30.0, help="the frame rate of the keypoints (default: 30)"
    )
    lift.add_argument(
        "--distance",
        type=float,
        default=5.0,
        help="the person's usual distance from the camera in metres (default: 5)",
    )
    lift.add_argument("--smoothing", type=float, default=1.0, help="0 for none (default: 1)")
    lift.add_argument("--checkpoint", type=Path, help="your own lifter")
    for name, summary in _HYDRA_COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _run(words: list[str]) -> None:
    if words and words[0] in _HYDRA_COMMANDS:
        # As a main module, which is what Lightning starts again for each further process.
        sys.argv = [sys.argv[0], *words[1:]]
        runpy.run_module(f"meshgraph.training.{words[0]}", run_name="__main__", alter_sys=True)
        return
    args = _parser().parse_args(words)
    from meshgraph.pipelines.lift_files import lift_files

    print(
        lift_files(
            args.input,
            args.output,
            args.skeleton,
            args.person,
            args.fps,
            args.distance,
            args.smoothing,
            args.checkpoint,
        )
    )


def main(words: Sequence[str] | None = None) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        _run(list(sys.argv[1:] if words is None else words))
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        install = f'pip install ".[{_EXTRAS[error.name]}]"'
        sys.exit(f"error: this needs {error.name}; in meshgraph's folder, run {install}")
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
