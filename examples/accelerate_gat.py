"""Trains PyG's own GAT to tell a body's parts apart, as it is and accelerated, and plots both
losses.

python -m examples.accelerate_gat [--steps N] [-o FILE]
"""

import argparse
import time
from pathlib import Path

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import torch
from matplotlib.figure import Figure
from torch_geometric.nn import GAT

from meshgraph.graphs import Body
from meshgraph.io.atomic import atomic_path
from meshgraph.nn import accelerate

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("-o", "--output", type=Path, default=Path("losses.png"))
args = parser.parse_args()

body = Body.default()
mesh, parts = body.mesh(), body.skinning.argmax(1)
torch.manual_seed(0)
stock = GAT(3, 128, num_layers=3, out_channels=len(body.skeleton), heads=4)
models = {"PyG": stock, "accelerated": accelerate(stock)}  # this is the one line

figure = Figure(figsize=(6, 3.4), layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "loss"})
for (name, model), style in zip(
    models.items(), ({"lw": 5, "alpha": 0.4}, {"lw": 1.5}), strict=True
):
    optimizer, losses, times = torch.optim.Adam(model.parameters(), 3e-3), [], []
    for _ in range(args.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(mesh.pos, mesh.edge_index), parts)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    label = f"{name}, {1e3 * torch.tensor(times).median():.0f} ms a step"
    print(f"{label}: loss {losses[-1]:.5f}")
    axes.plot(losses, label=label, **style)
axes.legend(frameon=False)
with atomic_path(args.output) as scratch:
    figure.savefig(scratch, dpi=110)
