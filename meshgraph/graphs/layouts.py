"""The named joint layouts. To add one, add an entry to :data:`LAYOUTS`."""

type Layout = dict[str, str | None]
"""Each joint's parent, or ``None`` for the root, in the order in which files hold the joints."""


def _arm(side: str, parent: str) -> Layout:
    return {
        f"{side}_shoulder": parent,
        f"{side}_elbow": f"{side}_shoulder",
        f"{side}_wrist": f"{side}_elbow",
    }


def _leg(side: str, parent: str) -> Layout:
    return {
        f"{side}_hip": parent,
        f"{side}_knee": f"{side}_hip",
        f"{side}_ankle": f"{side}_knee",
    }


def _foot(side: str) -> Layout:
    return {
        f"{side}_big_toe": f"{side}_ankle",
        f"{side}_small_toe": f"{side}_big_toe",
        f"{side}_heel": f"{side}_ankle",
    }


def _interleave(first: Layout, second: Layout) -> Layout:
    """Each joint of one side, followed by its counterpart on the other."""
    joints: Layout = {}
    for joint, counterpart in zip(first, second, strict=True):
        joints[joint] = first[joint]
        joints[counterpart] = second[counterpart]
    return joints


_LEFT_FACE: Layout = {"left_eye": "nose", "left_ear": "left_eye"}
_RIGHT_FACE: Layout = {"right_eye": "nose", "right_ear": "right_eye"}

LAYOUTS: dict[str, Layout] = {
    "h36m16": {
        "pelvis": None,
        **_leg("right", "pelvis"),
        **_leg("left", "pelvis"),
        "spine": "pelvis",
        "thorax": "spine",
        "head": "thorax",
        **_arm("left", "thorax"),
        **_arm("right", "thorax"),
    },
    "h36m17": {
        "pelvis": None,
        **_leg("right", "pelvis"),
        **_leg("left", "pelvis"),
        "spine": "pelvis",
        "thorax": "spine",
        "nose": "thorax",
        "head": "nose",
        **_arm("left", "thorax"),
        **_arm("right", "thorax"),
    },
    "coco17": {
        "nose": None,
        **_interleave(_LEFT_FACE, _RIGHT_FACE),
        **_interleave(_arm("left", "nose"), _arm("right", "nose")),
        **_interleave(_leg("left", "left_shoulder"), _leg("right", "right_shoulder")),
    },
    "coco18": {
        "nose": "neck",
        "neck": None,
        **_arm("right", "neck"),
        **_arm("left", "neck"),
        **_leg("right", "neck"),
        **_leg("left", "neck"),
        **_interleave(_RIGHT_FACE, _LEFT_FACE),
    },
    "body25": {
        "nose": "neck",
        "neck": None,
        **_arm("right", "neck"),
        **_arm("left", "neck"),
        "pelvis": "neck",
        **_leg("right", "pelvis"),
        **_leg("left", "pelvis"),
        **_interleave(_RIGHT_FACE, _LEFT_FACE),
        **_foot("left"),
        **_foot("right"),
    },
    "body25b": {
        "nose": "neck",
        **_interleave(_LEFT_FACE, _RIGHT_FACE),
        **_interleave(_arm("left", "neck"), _arm("right", "neck")),
        **_interleave(_leg("left", "neck"), _leg("right", "neck")),
        "neck": None,
        "head_top": "neck",
        **_foot("left"),
        **_foot("right"),
    },
    "halpe26": {
        "nose": "neck",
        **_interleave(_LEFT_FACE, _RIGHT_FACE),
        **_interleave(_arm("left", "neck"), _arm("right", "neck")),
        **_interleave(_leg("left", "pelvis"), _leg("right", "pelvis")),
        "head": "neck",
        "neck": "pelvis",
        "pelvis": None,
        **_interleave(_foot("left"), _foot("right")),
    },
    "smpl24": {
        "pelvis": None,
        "left_hip": "pelvis",
        "right_hip": "pelvis",
        "spine1": "pelvis",
        "left_knee": "left_hip",
        "right_knee": "right_hip",
        "spine2": "spine1",
        "left_ankle": "left_knee",
        "right_ankle": "right_knee",
        "spine3": "spine2",
        "left_foot": "left_ankle",
        "right_foot": "right_ankle",
        "neck": "spine3",
        "left_collar": "spine3",
        "right_collar": "spine3",
        "head": "neck",
        **_interleave(_arm("left", "left_collar"), _arm("right", "right_collar")),
        "left_hand": "left_wrist",
        "right_hand": "right_wrist",
    },
    "lsp14": {
        "right_ankle": "right_knee",
        "right_knee": "right_hip",
        "right_hip": "neck",
        **_leg("left", "neck"),
        "right_wrist": "right_elbow",
        "right_elbow": "right_shoulder",
        "right_shoulder": "neck",
        **_arm("left", "neck"),
        "neck": None,
        "head": "neck",
    },
}

LIMB_JOINTS = tuple(
    f"{side}_{joint}"
    for side in ("left", "right")
    for joint in ("hip", "knee", "ankle", "shoulder", "elbow", "wrist")
)
"""The twelve joints that every layout has, and that rigs agree on."""

_SHOULDERS = ("left_shoulder", "right_shoulder")

DERIVED: dict[str, list[tuple[str, ...]]] = {
    "pelvis": [("left_hip", "right_hip")],
    "neck": [("thorax",), _SHOULDERS],
    "thorax": [("neck",), _SHOULDERS],
    "spine": [("pelvis", "thorax")],
    "head": [("head_top",), ("left_ear", "right_ear")],
    "head_top": [("head",)],
}
"""Joints that a layout may lack: each is the mean of the first group that the layout has."""
