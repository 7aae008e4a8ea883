"""Finds the limb joints and the head among a rig's joints, by the names that common rigs use."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from meshgraph.graphs.layouts import LIMB_JOINTS

_REQUIRED_JOINTS = (*LIMB_JOINTS, "head")


class _RigNames(NamedTuple):
    limbs: str
    """The hip, knee, ankle, shoulder, elbow and wrist, with ``{}`` for the side."""
    left: str
    right: str
    head: str

    def spelled_out(self) -> list[str]:
        """The rig's name for each of ``_REQUIRED_JOINTS``."""
        left = [name.format(self.left) for name in self.limbs.split()]
        right = [name.format(self.right) for name in self.limbs.split()]
        return [*left, *right, self.head]


_RIGS = {
    "MotionBuilder and Mixamo": _RigNames(
        "{}UpLeg {}Leg {}Foot {}Arm {}ForeArm {}Hand", left="Left", right="Right", head="Head"
    ),
    "Daz": _RigNames(
        "{}Thigh {}Shin {}Foot {}Shldr {}ForeArm {}Hand", left="l", right="r", head="head"
    ),
    "Daz Genesis": _RigNames(
        "{}ThighBend {}Shin {}Foot {}ShldrBend {}ForearmBend {}Hand",
        left="l",
        right="r",
        head="head",
    ),
    "Biovision": _RigNames(
        "{}Hip {}Knee {}Ankle {}Shoulder {}Elbow {}Wrist", left="Left", right="Right", head="Head"
    ),
    "iClone": _RigNames(
        "{}Thigh {}Calf {}Foot {}Upperarm {}Forearm {}Hand",
        left="CC_Base_L",
        right="CC_Base_R",
        head="CC_Base_Head",
    ),
    "MakeHuman": _RigNames(
        "upperleg01{} lowerleg01{} foot{} upperarm01{} lowerarm01{} wrist{}",
        left="L",
        right="R",
        head="head",
    ),
}


def _normalized(name: str) -> str:
    """In lower case, without separators or a namespace such as ``mixamorig:``."""
    return re.sub(r"^.*:|^mixamorig\d*|[\W_]", "", name.lower())


def _candidates(joint_map: Mapping[str, str] | None) -> list[list[str]]:
    """Each way to name the required joints, with the user's first."""
    known = [rig.spelled_out() for rig in _RIGS.values()]
    if not joint_map:
        return known
    missing = [joint for joint in _REQUIRED_JOINTS if joint not in joint_map]
    if missing:
        raise ValueError(f"joint_map lacks {', '.join(missing)}")
    return [[joint_map[joint] for joint in _REQUIRED_JOINTS], *known]


def match_joints(
    names: Sequence[str], joint_map: Mapping[str, str] | None = None
) -> dict[str, int]:
    """The indices in ``names`` of the twelve limb joints and the head.

    Args:
        joint_map: A rig's own name for each of them, tried before the known rigs.
    """
    indices: dict[str, int] = {}
    for index, name in enumerate(names):
        indices.setdefault(_normalized(name), index)

    def absent(candidate: list[str]) -> list[str]:
        return [name for name in candidate if _normalized(name) not in indices]

    closest = min(_candidates(joint_map), key=lambda candidate: len(absent(candidate)))
    if absent(closest):
        raise ValueError(
            f"its joints match no known rig ({'; '.join(_RIGS)}); "
            f"the closest lacks {', '.join(absent(closest))}. "
            f"Give a joint_map with its names for {', '.join(_REQUIRED_JOINTS)}"
        )
    return {
        joint: indices[_normalized(name)]
        for joint, name in zip(_REQUIRED_JOINTS, closest, strict=True)
    }
