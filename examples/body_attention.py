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
    """Maps the joints' offsets from the rest pose ``[B, 14, 3]`` to the vertices' ``[B, N, 3]``."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.pos = nn.Parameter(torch.randn(graph.num_nodes, width))
        self.encode = nn.Linear(3, width)
        self.decode = nn.Linear(width, 3)
        self.layers = nn.ModuleList(BodySparseAttention(width, heads=4) for _ in range(2))

    def forward(self, joint_offsets: Tensor) -> Tensor:
        vertex_placeholders = torch.zeros(len(joint_offsets), len(body.vertices), 3)
        x = self.encode(torch.cat([joint_offsets, vertex_placeholders], dim=1))
        for layer in self.layers:
            x = x + layer(x, graph.edge_index, self.pos)
        return self.decode(x[:, ~graph.is_joint])


torch.manual_seed(0)
model = Skinner()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for step in range(steps + 1):
    rotations = 0.15 * torch.randn(16, len(body.rig.skeleton), 3)  # 16 random poses
    vertex_offsets = body.pose(rotations).vertices - body.vertices
    joint_offsets = body.regressor @ vertex_offsets

    loss = (model(joint_offsets) - vertex_offsets).norm(dim=-1).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

    if step % max(steps // 5, 1) == 0:
        error_mm = 1e3 * loss.item()
        offset_mm = 1e3 * vertex_offsets.norm(dim=-1).mean()
        print(f"step {step:4}: error {error_mm:5.1f} mm, where vertices move {offset_mm:.0f} mm")
