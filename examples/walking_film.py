"""Draws the bundled body, dressed and walking, for the examples that need a picture or a video.

python -m examples.walking_film walk.mp4
"""

import argparse
import itertools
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

WIDTH = 640
HEIGHT = 360
FOCAL_LENGTH = 750  # pixels
DISTANCE = 5  # metres from the camera to the middle of the walk
HORIZON = 250  # the row of pixels where the wall meets the floor
WALL_COLOUR = (214, 218, 222)
FLOOR_COLOUR = (168, 146, 120)
TO_LIGHT = torch.tensor([0.3, 0.5, 0.8])


def to_pixels(points: torch.Tensor) -> torch.Tensor:
    """From the world, Y up, to pixels and depth."""
    x, y, z = points.unbind(-1)
    zoom = FOCAL_LENGTH / (DISTANCE - z)
    return torch.stack([WIDTH / 2 + zoom * x, HEIGHT / 2 - zoom * y, -z], dim=-1)


def walking_frames(outfit: int = 2) -> Iterator[Image.Image]:
    """The walk's 90 frames. ``outfit`` is the random seed for the clothes."""
    room = Image.new("RGB", (WIDTH, HEIGHT), WALL_COLOUR)
    ImageDraw.Draw(room).rectangle([0, HORIZON, WIDTH, HEIGHT], fill=FLOOR_COLOUR)

    body = Body.default()
    clothes, _ = Wardrobe(body).dress(room, np.random.default_rng(outfit))
    colours = torch.from_numpy(clothes).float()

    for vertices in walking_vertices(body):
        facing_light = (vertex_normals(vertices, body.faces) @ TO_LIGHT).clamp(min=0)
        brightness = 0.5 + 0.6 * facing_light[:, None]
        frame = room.copy()
        draw_mesh(frame, to_pixels(vertices), body.faces, colours * brightness)
        yield frame


def walking_photo() -> Image.Image:
    """A frame from the middle of the walk."""
    return next(itertools.islice(walking_frames(), 50, None))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output")
    write_video(parser.parse_args().output, walking_frames(), FPS)
