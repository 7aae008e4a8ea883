"""Draws ``docs/images/blocks.png``: the body graph's 16 x 16 blocks before and after ordering."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from meshgraph.graphs import Body
from meshgraph.io.atomic import atomic_path
from meshgraph.ops import AttentionPattern

OUTPUT = Path(__file__).parents[1] / "docs" / "images" / "blocks.png"
BLOCK_SIZE = 16
MARGIN = 6  # blocks around each panel


def occupied_blocks(edge_index: Tensor, num_blocks: int) -> Tensor:
    """``[num_blocks, num_blocks]``: 1 for a block that has an edge. Rows are targets."""
    columns, rows = edge_index // BLOCK_SIZE
    blocks = torch.zeros(num_blocks, num_blocks)
    blocks[rows, columns] = 1
    return blocks


def main() -> None:
    graph = Body.default().coarsen(6890).attention_graph()
    pattern = AttentionPattern(graph.edge_index, graph.num_nodes)
    density = pattern.block_density()
    blocks_per_row = pattern.target_blocks.ptr.diff()
    num_blocks = len(blocks_per_row)

    given = occupied_blocks(pattern.edge_index, num_blocks)
    ordered = occupied_blocks(pattern.reordered().edge_index, num_blocks)
    compacted = torch.arange(num_blocks) < blocks_per_row[:, None]
    panels = {
        f"As given: {density.given:.2%} of blocks": given,
        f"After AMD: {density.ordered:.2%}": ordered,
        f"Empty columns dropped: {density.compacted:.2%}": compacted,
    }

    figure = Figure(figsize=(11, 4), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True)
    low, high = -MARGIN, num_blocks - 1 + MARGIN
    for axes, (title, blocks) in zip(all_axes, panels.items(), strict=True):
        axes.imshow(blocks, cmap="Greys", interpolation="nearest")
        axes.set(title=title, xlabel="block of sources", xlim=(low, high), ylim=(high, low))
    all_axes[0].set_ylabel(f"block of targets ({graph.num_nodes:,} nodes)")

    with atomic_path(OUTPUT) as scratch:
        figure.savefig(scratch, dpi=140)


if __name__ == "__main__":
    main()
