"""Recovers the mesh of each person in a photo. Without one it draws the bundled body.

python -m examples.photo_to_mesh [PHOTO] [-o FOLDER]
"""

import argparse
import itertools
from pathlib import Path

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import numpy as np

import meshgraph
from examples.walking_film import walking_frames
from meshgraph.io import read_image, write_mesh
from meshgraph.io.images import write_image
from meshgraph.viz.overlay import draw_meshes

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("photo", nargs="?", type=Path)
parser.add_argument("-o", "--output", type=Path, default=Path("walk"))
args = parser.parse_args()

photo = read_image(args.photo or next(itertools.islice(walking_frames(), 50, None)))
people = meshgraph.recover(photo)
for number, person in enumerate(people):
    # Y up.
    write_mesh(args.output / f"person{number}.obj", person.vertices * [1, -1, -1], person.faces)
    pixels = person.camera.project(person.vertices)
    print(
        f"Person {number} is {np.ptp(person.vertices[:, 1]):.2f} m and {np.ptp(pixels[:, 1]):.0f} "
        "pixels from top to bottom"
    )
write_image(args.output / "meshes.png", draw_meshes(photo, people))
