"""Parses the first part of a BVH file, which nests the joints in braces."""

import re
from dataclasses import dataclass

MAX_JOINTS = 10_000

_CHANNELS = {"xposition", "yposition", "zposition", "xrotation", "yrotation", "zrotation"}
_COMMENT_MARKS = ("#", "//")


@dataclass
class Joint:
    """A ``ROOT``, ``JOINT`` or ``End Site`` block."""

    name: str
    index: int
    """Its index among the joints. An end site has the index of the joint that it ends."""
    parent: int = -1
    offset: list[float] | None = None
    channels: tuple[str, ...] = ()
    """In lower case, such as ``"xrotation"``, in the order of its columns in a frame."""
    end_site: "Joint | None" = None


class _Parser:
    """Parses a statement at a time. One that is out of place raises ``IndexError``."""

    def __init__(self) -> None:
        self.joints: list[Joint] = []
        self.open_blocks: list[Joint] = []  # from the root to the innermost
        self.awaiting_brace: Joint | None = None

    def feed(self, keyword: str, arguments: list[str]) -> None:
        match keyword.upper():
            case "ROOT" | "JOINT":
                self._declare_joint(" ".join(arguments))
            case "END":
                self._declare_end_site()
            case "{":
                self._open_block()
            case "}":
                self.open_blocks.pop()
            case "OFFSET":
                x, y, z = map(float, arguments)
                self.open_blocks[-1].offset = [x, y, z]
            case "CHANNELS":
                self.open_blocks[-1].channels = _parse_channels(arguments)
            case "HIERARCHY":
                pass
            case _ if not keyword.startswith(_COMMENT_MARKS):
                raise ValueError("it is not part of a BVH hierarchy")

    def _declare_joint(self, name: str) -> None:
        is_second_root = self.joints and not self.open_blocks
        if is_second_root or len(self.joints) == MAX_JOINTS:
            raise ValueError(f"a file holds one skeleton of up to {MAX_JOINTS:,} joints")

        joint = Joint(name, index=len(self.joints))
        if self.open_blocks:
            joint.parent = self.open_blocks[-1].index
        self.joints.append(joint)
        self.awaiting_brace = joint

    def _declare_end_site(self) -> None:
        joint = self.open_blocks[-1]
        joint.end_site = Joint("", index=joint.index)
        self.awaiting_brace = joint.end_site

    def _open_block(self) -> None:
        if self.awaiting_brace is None:
            raise IndexError("no joint comes before this brace")
        self.open_blocks.append(self.awaiting_brace)
        self.awaiting_brace = None


def _parse_channels(arguments: list[str]) -> tuple[str, ...]:
    count = int(arguments[0])
    channels = tuple(word.lower() for word in arguments[1:])
    if count != len(channels) or not _CHANNELS.issuperset(channels):
        raise ValueError("expected a count and as many position or rotation channels")
    return channels


def parse_hierarchy(text: str) -> list[Joint]:
    """The joints in the file's order, so each comes after its parent."""
    parser = _Parser()
    for number, line in enumerate(text.splitlines(), 1):
        try:
            for statement in re.split(r"([{}])", line):  # a brace may share a line
                if words := statement.split():
                    parser.feed(keyword=words[0], arguments=words[1:])
        except (ValueError, IndexError) as error:
            cause = "it is out of place" if isinstance(error, IndexError) else error
            raise ValueError(f"line {number}, {line.strip()[:60]!r}: {cause}") from None

    joints = parser.joints
    if parser.open_blocks or not joints or any(joint.offset is None for joint in joints):
        raise ValueError(
            "its hierarchy is incomplete: every joint needs an OFFSET and a closing brace"
        )
    return joints
