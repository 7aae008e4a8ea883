"""The named joint layouts. Each is a list of ``joint:parent`` in the order its files use."""

_COCO = """
    nose left_eye:nose right_eye:nose left_ear:left_eye right_ear:right_eye
    left_shoulder:{top} right_shoulder:{top} left_elbow:left_shoulder right_elbow:right_shoulder
    left_wrist:left_elbow right_wrist:right_elbow left_hip:{left} right_hip:{right}
    left_knee:left_hip right_knee:right_hip left_ankle:left_knee right_ankle:right_knee
"""
_COCO_ON_NECK = _COCO.replace(" nose ", " nose:neck ")
_FACE = " right_eye:nose left_eye:nose right_ear:right_eye left_ear:left_eye "


def _arm(side: str, parent: str) -> str:
    return f" {side}_shoulder:{parent} {side}_elbow:{side}_shoulder {side}_wrist:{side}_elbow "


def _leg(side: str, parent: str) -> str:
    return f" {side}_hip:{parent} {side}_knee:{side}_hip {side}_ankle:{side}_knee "


def _foot(side: str) -> str:
    return f" {side}_big_toe:{side}_ankle {side}_small_toe:{side}_big_toe {side}_heel:{side}_ankle "


def _h36m(head: str) -> str:
    legs = _leg("right", "pelvis") + _leg("left", "pelvis")
    arms = _arm("left", "thorax") + _arm("right", "thorax")
    return f"pelvis {legs} spine:pelvis thorax:spine {head} {arms}"


_OPENPOSE_TOP = "nose:neck neck" + _arm("right", "neck") + _arm("left", "neck")

LAYOUTS = {
    "h36m16": _h36m("head:thorax"),
    "h36m17": _h36m("nose:thorax head:nose"),
    "coco17": _COCO.format(top="nose", left="left_shoulder", right="right_shoulder"),
    "coco18": _OPENPOSE_TOP + _leg("right", "neck") + _leg("left", "neck") + _FACE,
    "body25": f"""
        {_OPENPOSE_TOP} pelvis:neck {_leg("right", "pelvis")} {_leg("left", "pelvis")}
        {_FACE} {_foot("left")} {_foot("right")}
    """,
    "body25b": f"""
        {_COCO_ON_NECK.format(top="neck", left="neck", right="neck")}
        neck head_top:neck {_foot("left")} {_foot("right")}
    """,
    "halpe26": f"""
        {_COCO_ON_NECK.format(top="neck", left="pelvis", right="pelvis")}
        head:neck neck:pelvis pelvis left_big_toe:left_ankle right_big_toe:right_ankle
        left_small_toe:left_big_toe right_small_toe:right_big_toe
        left_heel:left_ankle right_heel:right_ankle
    """,
    "smpl24": """
        pelvis left_hip:pelvis right_hip:pelvis spine1:pelvis left_knee:left_hip
        right_knee:right_hip spine2:spine1 left_ankle:left_knee right_ankle:right_knee spine3:spine2
        left_foot:left_ankle right_foot:right_ankle neck:spine3 left_collar:spine3
        right_collar:spine3 head:neck left_shoulder:left_collar right_shoulder:right_collar
        left_elbow:left_shoulder right_elbow:right_shoulder left_wrist:left_elbow
        right_wrist:right_elbow left_hand:left_wrist right_hand:right_wrist
    """,
    "lsp14": """
        right_ankle:right_knee right_knee:right_hip right_hip:neck left_hip:neck left_knee:left_hip
        left_ankle:left_knee right_wrist:right_elbow right_elbow:right_shoulder right_shoulder:neck
        left_shoulder:neck left_elbow:left_shoulder left_wrist:left_elbow neck head:neck
    """,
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
