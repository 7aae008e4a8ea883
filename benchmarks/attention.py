"""Cases for ``sparse_attention``: the body graph against its peers, and a million-node mesh."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention
from torch_geometric.data import Data
from torch_geometric.utils import add_self_loops, scatter, softmax, sort_edge_index

from benchmarks.harness import Case, Run, Unavailable, compiled
from meshgraph.geometry import mesh_edges
from meshgraph.graphs import Body
from meshgraph.ops import AttentionPattern, sparse_attention

# Batch, heads and channels at each level.
_USUAL = [(1, 8, 32), (2, 8, 32)]
CPU_SHAPES = {
    431: [*_USUAL, (16, 8, 32), (1, 1, 64)],
    1723: [*_USUAL, (16, 4, 48)],
    6890: [*_USUAL, (16, 4, 16), (1, 4, 48)],
    13718: [*_USUAL, (1, 4, 16)],
}
GPU_SHAPES = {431: [(16, 8, 32)], 6890: [(1, 8, 32), (16, 8, 32)], 13718: [(24, 6, 64)]}
_MOST_DENSE_PRODUCTS = 1.3e10  # on a CPU. Dense attention's time grows in step with the batch.


@functools.cache
def body_graph(vertices: int) -> Data:
    return Body.default().coarsen(vertices).attention_graph()


def pyg_attention(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor) -> Tensor:
    """What ``TransformerConv`` does between its projections, on ``[B, N, H, C]``."""
    source, target = edge_index
    scores = (q.index_select(1, target) * k.index_select(1, source)).sum(-1) * q.shape[-1] ** -0.5
    weights = softmax(scores, target, num_nodes=q.shape[1], dim=1)
    return scatter(weights.unsqueeze(-1) * v.index_select(1, source), target, 1, q.shape[1])


def dense_mask(edge_index: Tensor, nodes: int) -> Tensor:
    mask = edge_index.new_zeros(nodes, nodes, dtype=torch.bool)
    mask[edge_index[1], edge_index[0]] = True
    return mask


def _ours(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor, backend: str = "auto") -> Run:
    pattern = AttentionPattern(edge_index, q.shape[1])
    if backend == "block":
        _ = pattern.target_blocks, pattern.source_blocks
    else:
        _ = pattern.by_target, pattern.by_source
    return lambda: sparse_attention(q, k, v, pattern, backend=backend)


def _peers(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor) -> dict[str, Callable[[], Run]]:
    batch, nodes, heads, channels = q.shape

    def heads_first(attend: Callable[..., Tensor], **options: object) -> Run:
        return lambda: attend(*(x.transpose(1, 2) for x in (q, k, v)), **options).transpose(1, 2)

    def check_size() -> None:
        if q.is_cpu and batch * nodes**2 * heads * channels > _MOST_DENSE_PRODUCTS:
            raise Unavailable("not run: seconds for each call")

    def sdpa() -> Run:
        check_size()
        additive = torch.where(dense_mask(edge_index, nodes), 0.0, -torch.inf).to(q.dtype)
        return heads_first(scaled_dot_product_attention, attn_mask=additive)

    def flex() -> Run:
        check_size()
        mask = dense_mask(edge_index, nodes)
        blocks = create_block_mask(
            lambda b, h, i, j: mask[i, j], None, None, nodes, nodes, q.device
        )
        fused = compiled(flex_attention)

        def attend(*qkv: Tensor) -> Tensor:
            if q.is_cpu and torch.is_grad_enabled():
                raise NotImplementedError("FlexAttention has no backward pass on the CPU")
            return fused(
                *(x if torch.is_grad_enabled() else x.detach() for x in qkv), block_mask=blocks
            )

        return heads_first(attend)

    return {
        "PyG": lambda: functools.partial(pyg_attention, q, k, v, edge_index),
        "PyG compiled": lambda: functools.partial(compiled(pyg_attention), q, k, v, edge_index),
        "SDPA": sdpa,
        "FlexAttention": flex,
    }


def attention_case(
    edge_index: Tensor,
    nodes: int,
    shape: tuple[int, int, int],
    device: torch.device,
    peers: bool = True,
    **labels: str,
) -> Case:
    batch, heads, channels = shape
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    q, k, v = (
        torch.randn(batch, nodes, heads, channels, device=device, dtype=dtype, requires_grad=True)
        for _ in range(3)
    )
    edge_index = edge_index.to(device)
    contenders: dict[str, Callable[[], Run]] = {"meshgraph": lambda: _ours(q, k, v, edge_index)}
    if device.type == "cuda":
        contenders["meshgraph block"] = lambda: _ours(q, k, v, edge_index, "block")
    sizes = {
        "nodes": nodes,
        "edges": edge_index.shape[1],
        "batch": batch,
        "heads": f"{heads}x{channels}",
    }
    out = torch.empty_like(q)
    return Case(
        labels | sizes,
        contenders | (_peers(q, k, v, edge_index) if peers else {}),
        (q, k, v),
        floor=lambda: torch.addcmul(q, k, v, out=out),
        tolerance=1e-4 if dtype == torch.float32 else 5e-2,
        replay=True,
    )


def body_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    shapes = CPU_SHAPES if device.type == "cpu" else GPU_SHAPES
    for vertices, choices in ({431: [(2, 8, 32)]} if quick else shapes).items():
        graph = body_graph(vertices)
        for shape in choices:
            yield attention_case(graph.edge_index, graph.num_nodes, shape, device)


def density_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    """Random graphs that get fuller, up to where dense attention has caught up."""
    nodes = 256 if quick else 2048
    for percent in (1, 30) if quick else (0.3, 1, 3, 10, 30, 100):
        mask = (torch.rand(nodes, nodes) < percent / 100) | torch.eye(nodes, dtype=torch.bool)
        case = attention_case(
            mask.nonzero().T.flip(0), nodes, (1, 4, 32), device, density=f"{percent}%"
        )
        case.contenders = {name: case.contenders[name] for name in ("meshgraph", "SDPA")}
        case.floor = None
        yield case


def torus(side: int) -> Tensor:
    """The edges of a closed triangle mesh of ``side`` squared vertices, with self-loops."""
    grid = torch.arange(side * side).view(side, side)
    a, b, c, d = (
        grid.roll(shift, (0, 1)).flatten() for shift in ((0, 0), (0, -1), (-1, -1), (-1, 0))
    )
    faces = torch.cat([torch.stack([a, b, c], 1), torch.stack([a, c, d], 1)])
    return sort_edge_index(add_self_loops(mesh_edges(faces, side * side))[0], sort_by_row=False)


def scaling_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    body, side = body_graph(431 if quick else 13718), 30 if quick else 1000
    edges = torus(side)
    shuffled = sort_edge_index(torch.randperm(side * side)[edges], sort_by_row=False)
    for shape in ((1, 8, 32), (1, 4, 16)):
        yield attention_case(body.edge_index, body.num_nodes, shape, device, False, graph="body")
        yield attention_case(edges, side * side, shape, device, False, graph="torus")
        yield attention_case(shuffled, side * side, shape, device, False, graph="torus, shuffled")
