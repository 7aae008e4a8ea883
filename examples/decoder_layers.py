"""Draws DeFormer's mesh after each decoder layer, with the places that its joints sample.

python -m examples.decoder_layers [PHOTO] [-o FILE]
"""

import argparse
import itertools
from pathlib import Path

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import torch
from PIL import ImageDraw

import meshgraph
from examples.walking_film import walking_frames
from meshgraph.geometry.crops import Crop, pixels
from meshgraph.io import read_image
from meshgraph.io.images import write_image
from meshgraph.pipelines.recovery import load_recoverer
from meshgraph.viz.figures import side_by_side
from meshgraph.viz.overlay import draw_shaded

SIDE = 320

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("photo", nargs="?", type=Path)
parser.add_argument("-o", "--output", type=Path, default=Path("walk/layers.png"))
args = parser.parse_args()

photo, model = (
    read_image(args.photo or next(itertools.islice(walking_frames(), 50, None))),
    load_recoverer(),
)
if not (people := meshgraph.recover(photo)):
    raise SystemExit("error: nobody was found in the photo")
crop, samples = Crop.around(people[0].box, model.margin), []
for layer in model.layers:
    layer.cross_attention.register_forward_hook(
        lambda module, inputs, _: samples.append(
            module.forward(*inputs, return_attention_weights=True)[1]
        )
    )
result = model(pixels(crop.cut(photo, model.size))[None])

panels = []
for step, nodes in enumerate(result.nodes):
    vertices, _, _, scale, origin = (x[0] for x in model.densify(nodes))
    panel = crop.cut(photo, SIDE)
    draw_shaded(panel, SIDE * (vertices / scale + origin), model.template.faces)
    draw = ImageDraw.Draw(panel)
    if step:  # the eight samples that weigh most for each joint
        places, weights = (x[0, : len(model.skeleton)].flatten(1, 3) for x in samples[step - 1])
        for place in torch.take_along_dim(places, weights.topk(8).indices[..., None], 1).flatten(
            0, 1
        ):
            draw.circle((SIDE * place).tolist(), 1.5, "#d62728")
    draw.text((8, 6), f"After layer {step}" if step else "Start", "black", font_size=15)
    panels.append(panel)
write_image(args.output, side_by_side(*panels))
print(f"Wrote {args.output}")
