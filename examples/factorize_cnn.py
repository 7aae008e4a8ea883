"""Factorizes a CNN of your own, measures it, fine-tunes it, and saves and loads it.

python -m examples.factorize_cnn [--steps N]
"""

import argparse
import io

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import torch
from torch import Tensor, nn

from meshgraph.nn import factorization_report, factorize, tucker_ranks

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=150)
steps = parser.parse_args().steps


def denoiser(width: int = 96) -> nn.Module:
    hidden = [
        layer for _ in range(3) for layer in (nn.Conv2d(width, width, 3, padding=1), nn.ReLU())
    ]
    return nn.Sequential(
        nn.Conv2d(3, width, 3, padding=1), nn.ReLU(), *hidden, nn.Conv2d(width, 3, 1)
    )


def error(model: nn.Module, count: int = 8) -> Tensor:
    clean = nn.functional.interpolate(torch.randn(count, 3, 4, 4), scale_factor=6)
    return (model(clean + 0.5 * torch.randn_like(clean)) - clean).square().mean()


def train(model: nn.Module) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        error(model).backward()
        optimizer.step()


torch.manual_seed(0)
model = denoiser()
train(model)
small = factorize(model, dict.fromkeys(["2", "4", "6"], 0.25))  # or factorize(model), by VBMF
print(factorization_report(model, small, torch.randn(1, 3, 128, 128)))
untuned = error(small, 64).item()
train(small)

torch.save(small.state_dict(), file := io.BytesIO())
state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
loaded = factorize(denoiser(), tucker_ranks(state), decompose=False)
loaded.load_state_dict(state)
print(
    f"Error {error(model, 64):.3f}; factorized {untuned:.3f}; fine-tuned, "
    f"saved and loaded {error(loaded, 64):.3f}"
)
