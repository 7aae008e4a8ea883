"""Draws DeFormer's mesh after each decoder layer, with the places that its joints sample.

python -m examples.decoder_layers [PHOTO] [-o FILE]
"""

import argparse
from pathlib import Path

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import torch
from PIL import ImageDraw
from torch import Tensor, nn

import meshgraph
from examples.walking_film import walking_photo
from meshgraph.geometry.crops import Crop, pixels
from meshgraph.io import read_image
from meshgraph.io.images import write_image
from meshgraph.pipelines.recovery import load_recoverer
from meshgraph.viz.figures import side_by_side
from meshgraph.viz.overlay import draw_shaded

PANEL_SIDE = 320
SAMPLES_PER_JOINT = 8  # only the samples with the largest attention weights are drawn

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("photo", nargs="?", type=Path)
parser.add_argument("-o", "--output", type=Path, default=Path("walk/layers.png"))
args = parser.parse_args()

photo = read_image(args.photo or walking_photo())
model = load_recoverer()
people = meshgraph.recover(photo)
if not people:
    raise SystemExit("error: nobody was found in the photo")
crop = Crop.around(people[0].box, model.margin)

samples_by_layer = []


def record_samples(attention: nn.Module, inputs: tuple, output: Tensor) -> None:
    """Keeps the locations ``[joints * SAMPLES_PER_JOINT, 2]`` that a layer's joints rely on."""
    _, (locations, weights) = attention.forward(*inputs, return_attention_weights=True)
    num_joints = len(model.skeleton)  # the joints' queries come before the vertices'
    locations = locations[0, :num_joints].reshape(num_joints, -1, 2)
    weights = weights[0, :num_joints].reshape(num_joints, -1)
    top_indices = weights.topk(SAMPLES_PER_JOINT).indices
    chosen = torch.take_along_dim(locations, top_indices[..., None], dim=1)
    samples_by_layer.append(chosen.reshape(-1, 2))


for layer in model.layers:
    layer.cross_attention.register_forward_hook(record_samples)
result = model(pixels(crop.cut(photo, model.size))[None])

panels = []
for step, nodes in enumerate(result.nodes):
    vertices, _, _, scale, origin = model.densify(nodes)
    in_crop = vertices[0] / scale[0] + origin[0]  # from 0 to 1
    panel = crop.cut(photo, PANEL_SIDE)
    draw_shaded(panel, PANEL_SIDE * in_crop, model.template.faces)

    draw = ImageDraw.Draw(panel)
    title = "Start"
    if step > 0:
        title = f"After layer {step}"
        for location in samples_by_layer[step - 1]:
            draw.circle((PANEL_SIDE * location).tolist(), radius=1.5, fill="#d62728")
    draw.text((8, 6), title, fill="black", font_size=15)
    panels.append(panel)

write_image(args.output, side_by_side(*panels))
print(f"Wrote {args.output}")
