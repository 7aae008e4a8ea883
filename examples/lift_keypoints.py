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

FPS, SECONDS, STRIDES_A_SECOND = 30, 3, 0.9


def walking_vertices(body: Body) -> Tensor:
    """``[T, N, 3]`` in metres, Y up, of a walk across the view."""
    time = torch.arange(FPS * SECONDS) / FPS
    still, heading = torch.zeros_like(time), 1.1

    def turn(x: Tensor | float = 0, y: float = 0, z: float = 0) -> Tensor:
        return torch.stack([still + x, still + y, still + z], 1)

    rotations = {"pelvis": turn(y=heading)}
    for side, sign in (("left", 1), ("right", -1)):
        phase = 2 * math.pi * STRIDES_A_SECOND * time + sign * math.pi / 2
        rotations[f"{side}_hip"] = turn(-0.15 - 0.38 * phase.sin(), z=-0.08 * sign)
        rotations[f"{side}_knee"] = turn(0.1 + 0.9 * (phase + 0.5).cos().clamp(min=0) ** 2)
        rotations[f"{side}_shoulder"] = turn(0.15 + 0.35 * phase.sin(), z=-0.55 * sign)
    path = (
        1.1
        * (time - SECONDS / 2).unsqueeze(1)
        * torch.tensor([math.sin(heading), 0, math.cos(heading)])
    )
    return body.pose(rotations, translation=path).vertices


def walking_keypoints() -> Tensor:
    """The walk's COCO keypoints ``[T, 17, 3]``."""
    body = Body.default().with_joints("coco17")
    return body.regressor @ walking_vertices(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--output", type=Path, default=Path("walk"))
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    in_camera = walking_keypoints() * torch.tensor([1, -1, -1]) + torch.tensor([0, 0, 5])
    pixels = 1000 * in_camera[..., :2] / in_camera[..., 2:] + torch.tensor([640, 360])
    pixels = torch.nn.functional.pad(pixels + torch.randn_like(pixels), (0, 1), value=0.9)
    detections = [
        {"image_id": f"{t}.jpg", "keypoints": p.flatten().tolist()} for t, p in enumerate(pixels)
    ]
    (folder / "keypoints.json").write_text(json.dumps(detections))  # AlphaPose's format

    outputs = [
        f"--output={folder / name}" for name in ("walk.bvh", "walk.npz", "walk.png", "walk.gif")
    ]
    cli.main(["lift", str(folder / "keypoints.json"), *outputs])


if __name__ == "__main__":
    main()
