"""Trains PyG's own GAT to tell a body's parts apart, as it is and accelerated, and plots both.

python -m examples.accelerate_gat [--steps N] [-o FILE]
"""

import argparse
import statistics
import time
from pathlib import Path

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import torch
from matplotlib.figure import Figure
from torch import nn
from torch_geometric.nn import GAT

from meshgraph.graphs import Body
from meshgraph.io.atomic import atomic_path
from meshgraph.nn import accelerate

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("-o", "--output", type=Path, default=Path("losses.png"))
args = parser.parse_args()

body = Body.default()
mesh = body.mesh()
part_of_vertex = body.skinning.argmax(1)  # the joint that moves it most


def train(model: nn.Module) -> tuple[list[float], float]:
    """The loss at each step, and the milliseconds that a step usually takes."""
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    losses = []
    seconds = []
    for _ in range(args.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(mesh.pos, mesh.edge_index), part_of_vertex)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return losses, 1e3 * statistics.median_low(seconds)


torch.manual_seed(0)
stock = GAT(3, 128, num_layers=3, out_channels=len(body.skeleton), heads=4)
accelerated = accelerate(stock)  # the only line that a model of your own needs

figure = Figure(figsize=(6, 3.4), layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "loss"})
for name, model, line_style in [
    ("PyG", stock, {"linewidth": 5, "alpha": 0.4}),
    ("accelerated", accelerated, {"linewidth": 1.5}),
]:
    losses, milliseconds = train(model)
    label = f"{name}, {milliseconds:.0f} ms a step"
    print(f"{label}: loss {losses[-1]:.5f}")
    axes.plot(losses, label=label, **line_style)

axes.legend(frameon=False)
with atomic_path(args.output) as scratch:
    figure.savefig(scratch, dpi=110)
