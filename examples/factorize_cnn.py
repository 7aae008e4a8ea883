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
    hidden = []
    for _ in range(3):
        hidden += [nn.Conv2d(width, width, 3, padding=1), nn.ReLU()]
    first = nn.Conv2d(3, width, 3, padding=1)
    last = nn.Conv2d(width, 3, 1)
    return nn.Sequential(first, nn.ReLU(), *hidden, last)


def error(model: nn.Module, batch_size: int = 8) -> Tensor:
    """The mean squared error on fresh pictures of coloured squares, with noise added."""
    clean = nn.functional.interpolate(torch.randn(batch_size, 3, 4, 4), scale_factor=6)
    noisy = clean + 0.5 * torch.randn_like(clean)
    return (model(noisy) - clean).square().mean()


def train(model: nn.Module) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        error(model).backward()
        optimizer.step()


torch.manual_seed(0)
model = denoiser()
train(model)

# The hidden convolutions, by name, keep a quarter of their channels as ranks.
# factorize(model) would choose the ranks itself, by VBMF.
factorized = factorize(model, {"2": 0.25, "4": 0.25, "6": 0.25})
print(factorization_report(model, factorized, torch.randn(1, 3, 128, 128)))
untuned_error = error(factorized, batch_size=64).item()
train(factorized)

file = io.BytesIO()
torch.save(factorized.state_dict(), file)
file.seek(0)
state = torch.load(file, weights_only=True)
loaded = factorize(denoiser(), tucker_ranks(state), decompose=False)
loaded.load_state_dict(state)

original_error = error(model, batch_size=64)
loaded_error = error(loaded, batch_size=64)
print(
    f"Error {original_error:.3f}; factorized {untuned_error:.3f}; "
    f"fine-tuned, saved and loaded {loaded_error:.3f}"
)
