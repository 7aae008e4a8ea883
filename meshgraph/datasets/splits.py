"""The parts into which a folder of data is split."""


def check_part(part: str) -> None:
    """Raises ``ValueError`` unless ``part`` is ``"all"``, ``"train"`` or ``"validation"``."""
    if part not in ("all", "train", "validation"):
        raise ValueError(f"part must be 'all', 'train' or 'validation', got {part!r}")
