"""One row of the survey."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """A call, and the peer or floor that it is timed beside."""

    name: str
    size: str
    call: Callable[[], Any]
    baseline_name: str
    baseline: Callable[[], Any]
