"""Recovers the mesh of each person in a photo. Without one it draws the bundled body.

python -m examples.photo_to_mesh [PHOTO] [-o FOLDER]
"""

import argparse
from pathlib import Path

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import numpy as np

import meshgraph
from examples.walking_film import walking_photo
from meshgraph.io import read_image, write_mesh
from meshgraph.io.images import write_image
from meshgraph.viz.overlay import draw_meshes

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("photo", nargs="?", type=Path)
parser.add_argument("-o", "--output", type=Path, default=Path("walk"))
args = parser.parse_args()

photo = read_image(args.photo or walking_photo())
people = meshgraph.recover(photo)
for number, person in enumerate(people):
    upright = person.vertices * [1, -1, -1]  # from camera axes to Y up
    write_mesh(args.output / f"person{number}.obj", upright, person.faces)

    height_m = np.ptp(person.vertices[:, 1])
    height_px = np.ptp(person.camera.project(person.vertices)[:, 1])
    print(f"Person {number} is {height_m:.2f} m and {height_px:.0f} pixels from top to bottom")
write_image(args.output / "meshes.png", draw_meshes(photo, people))
