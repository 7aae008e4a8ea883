"""Draws the bundled body, dressed and walking, for the examples that need a picture or a video.

python -m examples.walking_film walk.mp4
"""

import argparse
from collections.abc import Iterator

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import numpy as np
import torch
from PIL import Image, ImageDraw

from examples.lift_keypoints import FPS, walking_vertices
from meshgraph.datasets.clothing import Wardrobe
from meshgraph.geometry import vertex_normals
from meshgraph.geometry.raster import draw_mesh
from meshgraph.graphs import Body
from meshgraph.io.video import write_video

SIZE, FOCAL_LENGTH, DISTANCE = (640, 360), 750, 5


def to_pixels(points: torch.Tensor) -> torch.Tensor:
    """From the world, Y up, to pixels and depth."""
    x, y, z = points.unbind(-1)
    zoom = FOCAL_LENGTH / (DISTANCE - z)
    return torch.stack([SIZE[0] / 2 + zoom * x, SIZE[1] / 2 - zoom * y, -z], -1)


def walking_frames(outfit: int = 2) -> Iterator[Image.Image]:
    body, room = Body.default(), Image.new("RGB", SIZE, (214, 218, 222))
    ImageDraw.Draw(room).rectangle([0, 250, *SIZE], (168, 146, 120))
    colours = torch.from_numpy(Wardrobe(body).dress(room, np.random.default_rng(outfit))[0]).float()
    for vertices in walking_vertices(body):
        light = (vertex_normals(vertices, body.faces) @ torch.tensor([0.3, 0.5, 0.8])).clamp(min=0)
        draw_mesh(
            frame := room.copy(),
            to_pixels(vertices),
            body.faces,
            colours * (0.5 + 0.6 * light[:, None]),
        )
        yield frame


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output")
    write_video(parser.parse_args().output, walking_frames(), FPS)
