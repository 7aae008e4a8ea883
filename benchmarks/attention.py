"""Cases for ``sparse_attention``: the body graph against its peers, and a million-node mesh."""

import functools
from collections.abc import Callable, Iterator, Sequence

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

# The (batch, heads, channels) to time, by the body's number of vertices.
_COMMON_SHAPES = [(1, 8, 32), (2, 8, 32)]
CPU_SHAPES = {
    431: [*_COMMON_SHAPES, (16, 8, 32), (1, 1, 64)],
    1723: [*_COMMON_SHAPES, (16, 4, 48)],
    6890: [*_COMMON_SHAPES, (16, 4, 16), (1, 4, 48)],
    13718: [*_COMMON_SHAPES, (1, 4, 16)],
}
GPU_SHAPES = {431: [(16, 8, 32)], 6890: [(1, 8, 32), (16, 8, 32)], 13718: [(24, 6, 64)]}
_MAX_DENSE_PRODUCTS = 1.3e10  # on a CPU. Dense attention's time grows in step with the batch.


@functools.cache
def body_graph(vertices: int) -> Data:
    return Body.default().coarsen(vertices).attention_graph()


def pyg_attention(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor) -> Tensor:
    """What ``TransformerConv`` does between its projections, on ``[B, N, H, C]``."""
    source, target = edge_index
    _, num_nodes, _, channels = q.shape
    scores = (q.index_select(1, target) * k.index_select(1, source)).sum(-1) * channels**-0.5
    weights = softmax(scores, target, num_nodes=num_nodes, dim=1)
    messages = weights.unsqueeze(-1) * v.index_select(1, source)
    return scatter(messages, target, dim=1, dim_size=num_nodes)


def dense_mask(edge_index: Tensor, nodes: int) -> Tensor:
    mask = edge_index.new_zeros(nodes, nodes, dtype=torch.bool)
    mask[edge_index[1], edge_index[0]] = True
    return mask


def additive_mask(edge_index: Tensor, nodes: int) -> Tensor:
    """The mask as 0 and -inf, to which SDPA would otherwise convert it at each call."""
    return torch.where(dense_mask(edge_index, nodes), 0.0, -torch.inf)


def _meshgraph(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor, backend: str = "auto") -> Run:
    pattern = AttentionPattern(edge_index, q.shape[1])
    # A pattern sorts its edges by target and by source on first use. Do it now, as preparation.
    if backend == "block":
        _ = pattern.target_blocks, pattern.source_blocks
    else:
        _ = pattern.by_target, pattern.by_source
    return lambda: sparse_attention(q, k, v, pattern, backend=backend)


def _pyg(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor) -> Run:
    return functools.partial(pyg_attention, q, k, v, edge_index)


def _pyg_compiled(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor) -> Run:
    return functools.partial(compiled(pyg_attention), q, k, v, edge_index)


def _check_dense_size(q: Tensor) -> None:
    num_nodes = q.shape[1]
    if q.is_cpu and q.numel() * num_nodes > _MAX_DENSE_PRODUCTS:
        raise Unavailable("not run: seconds for each call")


def _heads_first(attend: Callable[..., Tensor], *qkv: Tensor, **options: object) -> Tensor:
    return attend(*(x.transpose(1, 2) for x in qkv), **options).transpose(1, 2)


def _sdpa(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor) -> Run:
    _check_dense_size(q)
    mask = additive_mask(edge_index, q.shape[1]).to(q.dtype)
    return lambda: _heads_first(scaled_dot_product_attention, q, k, v, attn_mask=mask)


def _flex_attention(q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor) -> Run:
    _check_dense_size(q)
    num_nodes = q.shape[1]
    mask = dense_mask(edge_index, num_nodes)
    blocks = create_block_mask(
        lambda b, h, i, j: mask[i, j],
        B=None,
        H=None,
        Q_LEN=num_nodes,
        KV_LEN=num_nodes,
        device=q.device,
    )
    attend = compiled(flex_attention)

    def run() -> Tensor:
        if not torch.is_grad_enabled():
            return _heads_first(attend, q.detach(), k.detach(), v.detach(), block_mask=blocks)
        if q.is_cpu:
            raise NotImplementedError("FlexAttention has no backward pass on the CPU")
        return _heads_first(attend, q, k, v, block_mask=blocks)

    return run


_PEERS = {
    "PyG": _pyg,
    "PyG compiled": _pyg_compiled,
    "SDPA": _sdpa,
    "FlexAttention": _flex_attention,
}


def attention_case(
    edge_index: Tensor,
    nodes: int,
    shape: tuple[int, int, int],
    device: torch.device,
    peers: Sequence[str] = tuple(_PEERS),
    **labels: str,
) -> Case:
    """``shape`` is the batch, the heads and the channels."""
    batch, heads, channels = shape
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    q, k, v = (
        torch.randn(batch, nodes, heads, channels, device=device, dtype=dtype, requires_grad=True)
        for _ in range(3)
    )
    inputs = (q, k, v, edge_index.to(device))
    contenders = {"meshgraph": functools.partial(_meshgraph, *inputs)}
    if device.type == "cuda":
        contenders["meshgraph block"] = functools.partial(_meshgraph, *inputs, backend="block")
    for name in peers:
        contenders[name] = functools.partial(_PEERS[name], *inputs)
    sizes = {
        "nodes": nodes,
        "edges": edge_index.shape[1],
        "batch": batch,
        "heads": f"{heads}x{channels}",
    }
    out = torch.empty_like(q)
    return Case(
        labels | sizes,
        contenders,
        leaves=(q, k, v),
        floor=lambda: torch.addcmul(q, k, v, out=out),
        tolerance=1e-4 if dtype == torch.float32 else 5e-2,
        replay=True,
    )


def body_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    shapes = CPU_SHAPES if device.type == "cpu" else GPU_SHAPES
    if quick:
        shapes = {431: [(2, 8, 32)]}
    for num_vertices in shapes:
        graph = body_graph(num_vertices)
        for shape in shapes[num_vertices]:
            yield attention_case(graph.edge_index, graph.num_nodes, shape, device)


def density_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    """Random graphs of rising density, up to where dense attention has caught up."""
    num_nodes = 256 if quick else 2048
    percents = (1, 30) if quick else (0.3, 1, 3, 10, 30, 100)
    for percent in percents:
        is_edge = torch.rand(num_nodes, num_nodes) < percent / 100
        mask = is_edge | torch.eye(num_nodes, dtype=torch.bool)
        edge_index = mask.nonzero().T.flip(0)
        case = attention_case(
            edge_index, num_nodes, (1, 4, 32), device, peers=["SDPA"], density=f"{percent}%"
        )
        case.floor = None
        yield case


def torus(side: int) -> Tensor:
    """The edges of a closed triangle mesh of ``side`` squared vertices, with self-loops."""
    grid = torch.arange(side * side).view(side, side)
    right = grid.roll(shifts=-1, dims=1)
    below = grid.roll(shifts=-1, dims=0)
    diagonal = grid.roll(shifts=(-1, -1), dims=(0, 1))
    upper = torch.stack([grid, right, diagonal], -1)
    lower = torch.stack([grid, diagonal, below], -1)
    faces = torch.cat([upper, lower]).view(-1, 3)
    edge_index, _ = add_self_loops(mesh_edges(faces, side * side))
    return sort_edge_index(edge_index, sort_by_row=False)


def scaling_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    body = body_graph(431 if quick else 13718)
    side = 30 if quick else 1000
    ordered = torus(side)
    shuffled = sort_edge_index(torch.randperm(side * side)[ordered], sort_by_row=False)
    graphs = {
        "body": (body.edge_index, body.num_nodes),
        "torus": (ordered, side * side),
        "torus, shuffled": (shuffled, side * side),
    }
    for shape in ((1, 8, 32), (1, 4, 16)):
        for name, (edge_index, num_nodes) in graphs.items():
            yield attention_case(edge_index, num_nodes, shape, device, peers=(), graph=name)
