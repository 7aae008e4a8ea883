"""Draws ``docs/images/blocks.png``: the body graph's 16 x 16 blocks before and after ordering."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

from meshgraph.graphs import Body
from meshgraph.io.atomic import atomic_path
from meshgraph.ops import AttentionPattern


def main() -> None:
    graph = Body.default().coarsen(6890).attention_graph()
    pattern = AttentionPattern(graph.edge_index, graph.num_nodes)
    density, counts = pattern.block_density(), pattern.target_blocks.ptr.diff()
    side = len(counts)

    def occupied(edge_index: torch.Tensor) -> torch.Tensor:
        return torch.zeros(side, side).index_put(tuple(edge_index.flip(0) // 16), torch.ones(()))

    panels = {
        f"As given: {density.given:.2%} of blocks": occupied(pattern.edge_index),
        f"After AMD: {density.ordered:.2%}": occupied(pattern.reordered().edge_index),
        f"Empty columns dropped: {density.compacted:.2%}": torch.arange(side) < counts[:, None],
    }
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, (title, blocks) in zip(
        figure.subplots(1, 3, sharey=True), panels.items(), strict=True
    ):
        axes.imshow(blocks, cmap="Greys", interpolation="nearest")
        axes.set(title=title, xlabel="block of sources", xlim=(-6, side + 5), ylim=(side + 5, -6))
    figure.axes[0].set_ylabel(f"block of targets ({graph.num_nodes:,} nodes)")
    with atomic_path(Path(__file__).parents[1] / "docs" / "images" / "blocks.png") as scratch:
        figure.savefig(scratch, dpi=140)


if __name__ == "__main__":
    main()
