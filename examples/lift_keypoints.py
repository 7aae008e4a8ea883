"""Films the bundled body walking, as 2D keypoints, and lifts those back to a 3D animation.

python examples/lift_keypoints.py [-o FOLDER]
"""

import argparse
import json
import math
from pathlib import Path

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import torch
from torch import Tensor

from meshgraph import cli
from meshgraph.graphs import Body

FPS = 30
SECONDS = 3
STRIDES_PER_SECOND = 0.9
SPEED = 1.1  # metres a second
HEADING = 1.1  # radians from facing the camera


def walking_vertices(body: Body) -> Tensor:
    """``[T, N, 3]`` in metres, Y up, of a walk across the view."""
    time = torch.arange(FPS * SECONDS) / FPS
    zeros = torch.zeros_like(time)

    def rotation(x: Tensor | float = 0, y: float = 0, z: float = 0) -> Tensor:
        """Rotation vectors ``[T, 3]``, in radians."""
        return torch.stack([zeros + x, zeros + y, zeros + z], dim=1)

    rotations = {"pelvis": rotation(y=HEADING)}
    for side, sign in (("left", 1), ("right", -1)):
        phase = 2 * math.pi * STRIDES_PER_SECOND * time + sign * math.pi / 2
        swing = phase.sin()
        bend = (phase + 0.5).cos().clamp(min=0) ** 2
        rotations[f"{side}_hip"] = rotation(x=-0.15 - 0.38 * swing, z=-0.08 * sign)
        rotations[f"{side}_knee"] = rotation(x=0.1 + 0.9 * bend)
        rotations[f"{side}_shoulder"] = rotation(x=0.15 + 0.35 * swing, z=-0.55 * sign)

    direction = torch.tensor([math.sin(HEADING), 0, math.cos(HEADING)])
    distance = SPEED * (time - SECONDS / 2)
    return body.pose(rotations, translation=distance[:, None] * direction).vertices


def walking_keypoints() -> Tensor:
    """The walk's COCO keypoints ``[T, 17, 3]``."""
    body = Body.default().with_joints("coco17")
    return body.regressor @ walking_vertices(body)


def film(joints_3d: Tensor) -> Tensor:
    """What a detector might find in a 1280 x 720 video from 5 m away: x, y and confidence."""
    # The camera's Y points down, and its Z into the scene.
    in_camera = joints_3d * torch.tensor([1, -1, -1]) + torch.tensor([0, 0, 5])
    focal_length = 1000
    principal_point = torch.tensor([640, 360])
    xy, depth = in_camera.split([2, 1], dim=-1)
    pixels = focal_length * xy / depth + principal_point
    noisy = pixels + torch.randn_like(pixels)
    confidence = torch.full_like(noisy[..., :1], 0.9)
    return torch.cat([noisy, confidence], dim=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--output", type=Path, default=Path("walk"))
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    detections = [  # AlphaPose's format
        {"image_id": f"{frame}.jpg", "keypoints": pose.flatten().tolist()}
        for frame, pose in enumerate(film(walking_keypoints()))
    ]
    keypoint_file = folder / "keypoints.json"
    keypoint_file.write_text(json.dumps(detections))

    outputs = [f"--output={folder / 'walk'}.{suffix}" for suffix in ("bvh", "npz", "png", "gif")]
    cli.main(["lift", str(keypoint_file), *outputs])


if __name__ == "__main__":
    main()
