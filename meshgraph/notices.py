"""Hides what other packages print that a user of the commands and examples can do nothing about."""

import logging
import os
import warnings

# PyG calls torch.jit.script on import. The rest of the warning depends on the Python version.
_JIT_SCRIPT = "`torch.jit.script` is"

# The start of each message, as a regular expression.
_WARNINGS = (
    _JIT_SCRIPT,
    # Hydra asks for a whitelist of _target_ classes, but a user's own dataset can be one.
    r"hydra\.utils\.instantiate\(\) resolved _target_=\S+ with no\s_execution_whitelist_",
    # From tensorly, for a rank above the kernel's own. The factors still get the rank asked for.
    r"Trying to compute SVD with n_eigenvecs=\d+, which is larger than min",
    # The rest are Lightning's. This one is about its own use of PyTorch.
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    # Lightning says this whenever there are spare cores, without timing anything.
    r"The 'train_dataloader' does not have many workers",
    # A run is one epoch, so workers start once.
    r"Consider setting `persistent_workers=True`",
    # A batch depends only on the seed and the step, so resuming is exact.
    r"You're resuming from a checkpoint that ended before the epoch ended",
    # A pretrained trunk keeps its normalisation statistics on purpose.
    r"Found \d+ module\(s\) in eval mode at the start of training",
)

# Below the level WARNING, these log advertisements, absent hardware and Lightning's own progress.
_LIGHTNING_LOGGERS = (
    "lightning.pytorch.utilities.rank_zero",
    "lightning.fabric.utilities.rank_zero",
    "lightning.fabric.utilities.distributed",
)

# A part of each message, by the logger that prints it.
_LOG_MESSAGES = {
    # The hub asks every anonymous client to log in, although the trunks are public.
    "huggingface_hub.utils._http": "unauthenticated requests",
    # PyTorch's timer imports this module, which warns if there is a CUDA compiler but no GPU.
    "torch.utils.cpp_extension": "No CUDA runtime is found",
}


def _is_shown(record: logging.LogRecord) -> bool:
    return _LOG_MESSAGES[record.name] not in record.getMessage()


def hide_notices() -> None:
    """For a program to call before it imports PyG. It holds for the rest of the process.

    Processes that the program starts, such as a loader's workers, import PyG quietly too.
    Python's ``-W`` option and ``PYTHONWARNINGS`` take precedence.
    """
    for message in _WARNINGS:
        warnings.filterwarnings("ignore", message, append=True)
    for name in _LIGHTNING_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    for name in _LOG_MESSAGES:
        logging.getLogger(name).addFilter(_is_shown)
    _hide_import_warning_in_children()


def _hide_import_warning_in_children() -> None:
    """New processes inherit the environment, but not the filters."""
    option = f"ignore:{_JIT_SCRIPT}:FutureWarning"
    users_options = os.environ.get("PYTHONWARNINGS", "")
    if option not in users_options:
        # The last option that matches a warning decides, so the user's go last.
        os.environ["PYTHONWARNINGS"] = f"{option},{users_options}".removesuffix(",")
