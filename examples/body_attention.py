"""Uses BodySparseAttention in a model of your own, which places a body's vertices given its joints.

python -m examples.body_attention [--steps N]
"""

import argparse

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import torch
from torch import Tensor, nn

from meshgraph.graphs import Body
from meshgraph.nn import BodySparseAttention

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=300)
steps = parser.parse_args().steps

body = Body.default().coarsen(431)
graph = body.attention_graph()  # 14 joints, then the vertices


class Skinner(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.pos = nn.Parameter(torch.randn(graph.num_nodes, width))
        self.first, self.last = nn.Linear(3, width), nn.Linear(width, 3)
        self.layers = nn.ModuleList(BodySparseAttention(width, heads=4) for _ in range(2))

    def forward(self, joint_moves: Tensor) -> Tensor:
        x = self.first(nn.functional.pad(joint_moves, (0, 0, 0, len(body.vertices))))
        for layer in self.layers:
            x = x + layer(x, graph.edge_index, self.pos)
        return self.last(x[:, ~graph.is_joint])


torch.manual_seed(0)
model = Skinner()
optimizer = torch.optim.Adam(model.parameters(), 5e-3)
for step in range(steps + 1):
    moves = body.pose(0.15 * torch.randn(16, len(body.rig.skeleton), 3)).vertices - body.vertices
    loss = (model(body.regressor @ moves) - moves).norm(dim=-1).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % max(steps // 5, 1) == 0:
        print(
            f"step {step:4}: error {1e3 * loss.item():5.1f} mm, "
            f"where vertices move {1e3 * moves.norm(dim=-1).mean():.0f} mm"
        )
