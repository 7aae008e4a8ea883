"""Runs ``meshgraph`` commands in a process of their own, and reads what they wrote."""

from meshgraph.io.checkpoint import read_checkpoint
from tests.processes import python, quiet_python

ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def run(folder, *arguments):
    """What a command prints. It must succeed without a warning."""
    return quiet_python(folder, "-m", "meshgraph", *arguments, **ONE_THREAD)


def refusal(folder, *arguments):
    """The error message of a command. It must fail without a traceback."""
    result = python(folder, "-m", "meshgraph", *arguments, **ONE_THREAD)
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def weights(run_folder):
    """The final weights of a run."""
    tensors, _ = read_checkpoint(run_folder / "final.safetensors")
    return tensors
