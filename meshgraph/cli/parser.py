"""Parses the arguments of the ``meshgraph`` command, and calls the subcommand's function.

A subcommand's module is imported only when it runs, so that ``meshgraph --help`` loads no PyTorch.
"""

import argparse
import pkgutil
import runpy
import signal
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from meshgraph import __version__
from meshgraph.extras import MissingExtra, naming_extras
from meshgraph.notices import hide_notices

# These parse their own arguments, in the module of meshgraph.training that has their name.
_HYDRA_COMMANDS = {
    "train": "train a model; takes Hydra overrides such as data.root=FOLDER",
    "evaluate": "score a checkpoint; takes Hydra overrides such as data.root=FOLDER",
}
_MEDIA_INPUT_HELP = "a picture, a video, or a folder of them"
_SIGNAL_EXIT_BASE = 128  # shells report an end by signal N as the status 128 + N

type _Commands = Any  # what ArgumentParser.add_subparsers returns, whose class is private


def _add_command(
    commands: _Commands, name: str, *, function: str, summary: str, input_help: str
) -> ArgumentParser:
    """Adds a subcommand, and its one positional argument.

    Args:
        function: As ``module:name``. It gets the arguments that were given, by name, so its own
            defaults hold for the rest. It returns a summary to print.
    """
    command = commands.add_parser(
        name, help=summary, description=summary, argument_default=argparse.SUPPRESS
    )
    command.add_argument("source", metavar="input", type=Path, help=input_help)
    command.set_defaults(function=function)
    return command


def _add_output(command: ArgumentParser, help_text: str) -> None:
    command.add_argument("-o", "--output", type=Path, required=True, help=help_text)


def _add_motion_options(command: ArgumentParser) -> None:
    command.add_argument(
        "--distance",
        type=float,
        help="the person's usual distance from the camera in metres (default: 5)",
    )
    command.add_argument("--smoothing", type=float, help="0 for none (default: 1)")


def _add_detector_options(command: ArgumentParser) -> None:
    command.add_argument("--model", help="the detector: accurate (default), fast, or a checkpoint")
    command.add_argument("--size", type=int, help="raise it from 384 if people are small")
    command.add_argument("--stages", type=int, help="run only this many of the detector's stages")
    command.add_argument("--threshold", type=float, help="a person's least confidence, from 0 to 1")
    command.add_argument(
        "--trunk", type=Path, help="a folder with the frozen trunk, in place of the download"
    )


def _add_lift(commands: _Commands) -> None:
    command = _add_command(
        commands,
        "lift",
        function="meshgraph.cli.lift:lift_files",
        summary="turn 2D keypoints into a 3D animation",
        input_help="an OpenPose file or folder; AlphaPose, MMPose or COCO JSON; .npy or .npz",
    )
    command.add_argument(
        "-o",
        "--output",
        dest="outputs",
        metavar="OUTPUT",
        type=Path,
        action="append",
        required=True,
        help=".bvh, .npz, or a preview: .png, .gif, .mp4; may be repeated",
    )
    command.add_argument(
        "--skeleton", help="the keypoints' layout, such as body25b, if it cannot be told"
    )
    command.add_argument("--person", type=int, help="whom to take, from 0 for the most prominent")
    command.add_argument("--fps", type=float, help="the frame rate of the keypoints (default: 30)")
    _add_motion_options(command)
    command.add_argument("--checkpoint", type=Path, help="your own lifter")


def _add_detect(commands: _Commands) -> None:
    command = _add_command(
        commands,
        "detect",
        function="meshgraph.cli.detect:detect_files",
        summary="find everyone's 2D keypoints",
        input_help=_MEDIA_INPUT_HELP,
    )
    _add_output(command, "a folder for OpenPose JSON and overlays")
    _add_detector_options(command)


def _add_capture(commands: _Commands) -> None:
    command = _add_command(
        commands,
        "capture",
        function="meshgraph.cli.capture:capture",
        summary="turn a video into 3D animations",
        input_help="a video",
    )
    _add_output(
        command, "take.bvh; more people go to take.person1.bvh and so on, beside take.preview.mp4"
    )
    command.add_argument("--no-preview", dest="preview", action="store_false")
    _add_motion_options(command)
    _add_detector_options(command)


def _add_recover(commands: _Commands) -> None:
    command = _add_command(
        commands,
        "recover",
        function="meshgraph.cli.recover:recover_files",
        summary="estimate everyone's 3D mesh",
        input_help=_MEDIA_INPUT_HELP,
    )
    _add_output(command, "a folder for meshes, .npz files and overlays")
    command.add_argument(
        "--format", dest="mesh_format", choices=("obj", "ply", "glb", "none"), help="default: obj"
    )
    command.add_argument(
        "--box",
        dest="boxes",
        metavar=("X0", "Y0", "X1", "Y1"),
        nargs=4,
        type=float,
        action="append",
        help="a person's box in pixels, in place of detection; may be repeated",
    )
    command.add_argument("--checkpoint", type=Path, help="your own DeFormer")
    _add_detector_options(command)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="meshgraph", description="Bodies as graphs.")
    parser.add_argument("--version", action="version", version=__version__)

    commands = parser.add_subparsers(required=True, metavar="command")
    _add_lift(commands)
    _add_detect(commands)
    _add_capture(commands)
    _add_recover(commands)
    for name, summary in _HYDRA_COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _run_hydra_command(name: str, overrides: list[str]) -> None:
    """Runs the command as ``__main__``, which Lightning relaunches for each extra process."""
    sys.argv = [sys.argv[0], *overrides]
    runpy.run_module(f"meshgraph.training.{name}", run_name="__main__", alter_sys=True)


def _run_file_command(arguments: list[str]) -> None:
    options = vars(_parser().parse_args(arguments))
    signal.signal(signal.SIGTERM, _exit_on_signal)
    function = pkgutil.resolve_name(options.pop("function"))
    print(function(**options))


def _exit_on_signal(number: int, frame: FrameType | None) -> None:
    """Exits by an exception, so that scratch files are removed on the way out."""
    sys.exit(_SIGNAL_EXIT_BASE + number)


def main(words: Sequence[str] | None = None) -> None:
    """Runs the command line ``words``, by default the program's own.

    A fault in the user's input ends it with a message and the status 1, without a traceback.
    """
    arguments = list(sys.argv[1:] if words is None else words)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    hide_notices()

    try:
        with naming_extras():
            if arguments and arguments[0] in _HYDRA_COMMANDS:
                _run_hydra_command(arguments[0], overrides=arguments[1:])
            else:
                _run_file_command(arguments)
    except (ValueError, OSError, MissingExtra) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(_SIGNAL_EXIT_BASE + signal.SIGINT)
