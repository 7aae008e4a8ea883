"""The ``meshgraph`` command. It only parses arguments, and imports the rest when it is needed."""

import argparse
import pkgutil
import runpy
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from meshgraph import __version__
from meshgraph.extras import MissingExtra, naming_extras
from meshgraph.notices import hide_notices

_HYDRA_COMMANDS = {
    "train": "train a model; takes Hydra overrides such as data.root=FOLDER",
    "evaluate": "score a checkpoint; takes Hydra overrides such as data.root=FOLDER",
}


def _command(commands: Any, name: str, function: str, summary: str, source: str) -> Any:
    """The function, in ``meshgraph.cli``, gets the options that were given, by name."""
    command = commands.add_parser(
        name, help=summary, description=summary, argument_default=argparse.SUPPRESS
    )
    command.add_argument("source", metavar="input", type=Path, help=source)
    command.set_defaults(function=f"meshgraph.cli.{function}")
    return command


def _motion_options(command: Any) -> None:
    command.add_argument(
        "--distance",
        type=float,
        help="the person's usual distance from the camera in metres (default: 5)",
    )
    command.add_argument("--smoothing", type=float, help="0 for none (default: 1)")


def _detector_options(command: Any) -> None:
    command.add_argument("--model", help="the detector: accurate (default), fast, or a checkpoint")
    command.add_argument("--size", type=int, help="raise it from 384 if people are small")
    command.add_argument("--stages", type=int, help="run only this many of the detector's stages")
    command.add_argument("--threshold", type=float, help="a person's least confidence, from 0 to 1")
    command.add_argument(
        "--trunk", type=Path, help="a folder with the frozen trunk, in place of the download"
    )


def _lift(commands: Any) -> None:
    command = _command(
        commands, "lift", "lift:lift_files", "turn 2D keypoints into a 3D animation",
        "an OpenPose file or folder; AlphaPose, MMPose or COCO JSON; .npy or .npz",
    )  # fmt: skip
    command.add_argument(
        "-o", "--output", dest="outputs", metavar="OUTPUT", type=Path, action="append",
        required=True,
        help=".bvh, .npz, or a preview: .png, .gif, .mp4; may be repeated",
    )  # fmt: skip
    command.add_argument(
        "--skeleton", help="the keypoints' layout, such as body25b, if it cannot be told"
    )
    command.add_argument("--person", type=int, help="whom to take, from 0 for the most prominent")
    command.add_argument("--fps", type=float, help="the frame rate of the keypoints (default: 30)")
    _motion_options(command)
    command.add_argument("--checkpoint", type=Path, help="your own lifter")


def _detect(commands: Any) -> None:
    command = _command(
        commands, "detect", "detect:detect_files", "find everyone's 2D keypoints",
        "a picture, a video, or a folder of them",
    )  # fmt: skip
    command.add_argument(
        "-o", "--output", type=Path, required=True, help="a folder for OpenPose JSON and overlays"
    )
    _detector_options(command)


def _capture(commands: Any) -> None:
    command = _command(
        commands, "capture", "capture:capture", "turn a video into 3D animations", "a video"
    )
    command.add_argument(
        "-o", "--output", type=Path, required=True,
        help="take.bvh; more people go to take.person1.bvh and so on, beside take.preview.mp4",
    )  # fmt: skip
    command.add_argument("--no-preview", dest="preview", action="store_false")
    _motion_options(command)
    _detector_options(command)


def _recover(commands: Any) -> None:
    command = _command(
        commands, "recover", "recover:recover_files", "estimate everyone's 3D mesh",
        "a picture, a video, or a folder of them",
    )  # fmt: skip
    command.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        help="a folder for meshes, .npz files and overlays",
    )
    command.add_argument(
        "--format", dest="mesh_format", choices=("obj", "ply", "glb", "none"), help="default: obj"
    )
    command.add_argument(
        "--box", dest="boxes", metavar=("X0", "Y0", "X1", "Y1"), nargs=4, type=float,
        action="append",
        help="a person's box in pixels, in place of detection; may be repeated",
    )  # fmt: skip
    command.add_argument("--checkpoint", type=Path, help="your own DeFormer")
    _detector_options(command)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="meshgraph", description="Bodies as graphs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for add in (_lift, _detect, _capture, _recover):
        add(commands)
    for name, summary in _HYDRA_COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _run(words: list[str]) -> None:
    if words and words[0] in _HYDRA_COMMANDS:
        # As a main module, which is what Lightning starts again for each further process.
        sys.argv = [sys.argv[0], *words[1:]]
        runpy.run_module(f"meshgraph.training.{words[0]}", run_name="__main__", alter_sys=True)
        return
    options = vars(_parser().parse_args(words))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # removes scratch files
    print(pkgutil.resolve_name(options.pop("function"))(**options))


def main(words: Sequence[str] | None = None) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    hide_notices()
    try:
        with naming_extras():
            _run(list(sys.argv[1:] if words is None else words))
    except (ValueError, OSError, MissingExtra) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
