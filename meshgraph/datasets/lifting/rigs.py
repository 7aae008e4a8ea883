"""Turns an animation on any rig into the same 21 joints, by the names of its joints.

Rigs agree on limbs and disagree on pelvis, spine, neck and head. So only limb joints are taken as
they are. The pelvis and thorax are midpoints of them, and the spine and face are those of the
bundled body, carried by the rig's own bones.
"""

import functools
import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from meshgraph.geometry.frames import frame, rotate
from meshgraph.graphs import Body, Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.graphs.reposing import HEAD_ABOVE_JOINT
from meshgraph.io.bvh import Animation

_H36M = Skeleton.named("h36m17")
_FACE = ("left_eye", "right_eye", "left_ear", "right_ear")
JOINTS = Skeleton((*_H36M.names, *_FACE), (*_H36M.parents, *[_H36M.index("head")] * len(_FACE)))
"""``h36m17``, then eyes and ears: everything that ``coco17`` and ``h36m17`` need."""

STANDARD_SIZE = 1.36
"""Torso plus thigh plus shin of the person that unknown units are scaled to, in metres."""

# Hip, knee, ankle, shoulder, elbow and wrist, the marks of left and right, and the head.
_RIGS = {
    "MotionBuilder and Mixamo": (
        "{}UpLeg {}Leg {}Foot {}Arm {}ForeArm {}Hand",
        ("Left", "Right"),
        "Head",
    ),
    "Daz": ("{}Thigh {}Shin {}Foot {}Shldr {}ForeArm {}Hand", "lr", "head"),
    "Daz Genesis": ("{}ThighBend {}Shin {}Foot {}ShldrBend {}ForearmBend {}Hand", "lr", "head"),
    "Biovision": ("{}Hip {}Knee {}Ankle {}Shoulder {}Elbow {}Wrist", ("Left", "Right"), "Head"),
    "iClone": (
        "{}Thigh {}Calf {}Foot {}Upperarm {}Forearm {}Hand",
        ("CC_Base_L", "CC_Base_R"),
        "CC_Base_Head",
    ),
    "MakeHuman": (
        "upperleg01{} lowerleg01{} foot{} upperarm01{} lowerarm01{} wrist{}",
        "LR",
        "head",
    ),
}


def _plain(name: str) -> str:
    """Without a namespace such as ``mixamorig:``, case or separators."""
    return re.sub(r"^.*:|^mixamorig\d*|[\W_]", "", name.lower())


def match_joints(
    names: Sequence[str], joint_map: Mapping[str, str] | None = None
) -> dict[str, int]:
    """Where ``names`` has the twelve limb joints and the head.

    Args:
        joint_map: A rig's own name for each of them, tried before the known rigs.
    """
    wanted = (*LIMB_JOINTS, "head")
    if joint_map and (missing := [name for name in wanted if name not in joint_map]):
        raise ValueError(f"joint_map lacks {', '.join(missing)}")
    candidates = [[joint_map[name] for name in wanted]] if joint_map else []
    for pattern, sides, head in _RIGS.values():
        candidates.append(
            [name.format(side) for side in sides for name in pattern.split()] + [head]
        )
    places = {_plain(name): place for place, name in reversed(list(enumerate(names)))}
    best = max(candidates, key=lambda rig: sum(_plain(name) in places for name in rig))
    if absent := [name for name in best if _plain(name) not in places]:
        raise ValueError(
            f"its joints match no known rig ({'; '.join(_RIGS)}); "
            f"the closest lacks {', '.join(absent)}. "
            f"Give a joint_map with its names for {', '.join(wanted)}"
        )
    return {joint: places[_plain(name)] for joint, name in zip(wanted, best, strict=True)}


def _middle(points: Mapping[str, Tensor], joint: str) -> Tensor:
    return (points[f"left_{joint}"] + points[f"right_{joint}"]) / 2


def body_size(points: Mapping[str, Tensor]) -> Tensor:
    """Torso plus thigh plus shin."""
    legs = [
        (f"{side}_{a}", f"{side}_{b}")
        for side in ("left", "right")
        for a, b in (("hip", "knee"), ("knee", "ankle"))
    ]
    torso = (_middle(points, "shoulder") - _middle(points, "hip")).norm(dim=-1)
    return torso + sum((points[a] - points[b]).norm(dim=-1) for a, b in legs) / 2


@functools.cache
def _face_offsets() -> dict[str, Tensor]:
    """From between the bundled body's shoulders to its head and face, in units of its size."""
    body = Body.default().to(dtype=torch.float64)
    joints = dict(zip(body.rig.skeleton.names, body.rig.joints, strict=True))
    points = {name: body.rig.keypoints[name] @ body.vertices for name in ("nose", *_FACE)} | {
        "head": joints["head"] + body.vertices.new_tensor([0, HEAD_ABOVE_JOINT, 0])
    }
    return {
        name: (point - _middle(joints, "shoulder")) / body_size(joints)
        for name, point in points.items()
    }


def _spine_bone(skeleton: Skeleton, rest: Tensor, head: int, place: Tensor) -> int:
    """The ancestor of the head that is nearest to ``place``."""
    chain = [head]
    while skeleton.parents[chain[-1]] >= 0:
        chain.append(skeleton.parents[chain[-1]])
    return min(chain, key=lambda joint: float((rest[joint] - place).norm()))


def _legs_point_up(points: Mapping[str, Tensor]) -> bool:
    hips = _middle(points, "hip")
    return bool((_middle(points, "ankle") - hips) @ (_middle(points, "shoulder") - hips) > 0)


def standard_joints(
    animation: Animation, joint_map: Mapping[str, str] | None = None, unit: float | None = None
) -> Tensor:
    """``[T, 21, 3]`` in the layout :data:`JOINTS`: metres, Y up, with the pelvis at 0.

    Args:
        unit: Metres for one unit of the file. By default the person gets :data:`STANDARD_SIZE`.
    """
    places = match_joints(animation.names, joint_map)
    rotations, positions = animation.world()
    all_rest = animation.rest_positions()
    if _legs_point_up({name: all_rest[place] for name, place in places.items()}) and len(positions):
        all_rest, rotations = positions[0], rotations @ rotations[0].mT  # iClone's rest is no pose
    rest = {name: all_rest[place] for name, place in places.items()}
    points = {name: positions[:, place] for name, place in places.items()}
    size, hips, shoulders = body_size(rest), _middle(rest, "hip"), _middle(rest, "shoulder")
    if not size > 0:
        raise ValueError("its bones have no length")
    # The nearest axis is up: spines lean a little at rest, heads do not.
    up = torch.nn.functional.normalize(shoulders - hips, dim=0)
    upright = frame(
        up.round() if up.abs().max() > 0.9 else up, rest["left_hip"] - rest["right_hip"], "yx"
    )

    def carried(bone: int, at_rest: Tensor) -> Tensor:
        return positions[:, bone] + rotate(rotations[:, bone], at_rest - all_rest[bone])

    for name, offset in _face_offsets().items():
        points[name] = carried(places["head"], shoulders + size * upright @ offset)
    waist = (hips + shoulders) / 2
    points["spine"] = carried(
        _spine_bone(animation.skeleton, all_rest, places["head"], waist), waist
    )
    points["pelvis"], points["thorax"] = _middle(points, "hip"), _middle(points, "shoulder")
    joints = torch.stack([points[name] - points["pelvis"] for name in JOINTS.names], 1)
    torso = joints[:, JOINTS.index("thorax")].mean(0)
    if up[1].abs() < 0.1 and torso @ up > torso[1]:  # the file has another axis up
        joints = joints @ upright
    return (joints * (STANDARD_SIZE / size if unit is None else unit)).float()
