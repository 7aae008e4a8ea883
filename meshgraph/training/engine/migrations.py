"""Brings settings that were written for an earlier release up to date.

A run stores its settings, and resumes only if the command still gives the same ones. Those settings
name code by its path, as do users' own configs and overrides. So when something that a config names
moves, add a line to ``MOVED_TARGETS``.
"""

from typing import Any

MOVED_TARGETS = {
    "meshgraph.graphs.protocol.load_body": "meshgraph.datasets.recovery.training_body.load_body",
    "meshgraph.training.detection.DetectionTask": (
        "meshgraph.training.tasks.detection.DetectionTask"
    ),
    "meshgraph.training.lifting.LiftingTask": "meshgraph.training.tasks.lifting.LiftingTask",
    "meshgraph.training.recovery.RecoveryTask": "meshgraph.training.tasks.recovery.RecoveryTask",
}
"""The present path of each ``_target_`` that has moved."""


def migrate(settings: Any) -> Any:
    """A copy of nested dictionaries and lists, in which every ``_target_`` has its present path.

    Example:
        >>> migrate({"task": {"_target_": "meshgraph.training.lifting.LiftingTask"}})
        {'task': {'_target_': 'meshgraph.training.tasks.lifting.LiftingTask'}}
    """
    if isinstance(settings, list):
        return [migrate(item) for item in settings]
    if not isinstance(settings, dict):
        return settings

    migrated = {key: migrate(value) for key, value in settings.items()}
    target = migrated.get("_target_")
    if isinstance(target, str):
        migrated["_target_"] = MOVED_TARGETS.get(target, target)
    return migrated
