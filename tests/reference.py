"""Dense float64 formulas that judge the kernels. They share no code with the library."""

import torch


def dense_attention(q, k, v, edge_index, scale=None, bias=None, dropped=None):
    """Attention with a targets x edges matrix of scores. Returns the result and the weights."""
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = torch.einsum("...thc,...ehc->...hte", q, k[..., edge_index[0].long(), :, :]) * scale
    if bias is not None:
        scores = scores + bias.mT.unsqueeze(-2)
    return _weigh(scores, v, edge_index, dropped)


def dense_additive(q, v, edge_index, vectors, slope, term, dropped=None):
    """GAT for two vectors and GATv2 for one, with every target scored against every edge."""
    k = v[..., edge_index[0], :, :]

    def rectify(x):
        return x.clamp(min=0) + slope * x.clamp(max=0)

    if len(vectors) == 2:
        asking = torch.einsum("...thc,hc->...ht", q, vectors[0]).unsqueeze(-1)
        asked = torch.einsum("...ehc,hc->...he", k, vectors[1]) + (0 if term is None else term.mT)
        scores = rectify(asking + asked.unsqueeze(-2))
    else:
        pairs = q.unsqueeze(-3) + (k if term is None else k + term).unsqueeze(-4)
        scores = torch.einsum("...tehc,hc->...hte", rectify(pairs), vectors[0])
    return _weigh(scores, v, edge_index, dropped)


def _weigh(scores, v, edge_index, dropped):
    source, target = edge_index.long()
    allowed = (target == torch.arange(scores.shape[-2]).unsqueeze(1)) & (scores > -torch.inf)
    weights = scores.masked_fill(~allowed, -1e300).softmax(-1) * allowed
    used = weights if dropped is None else weights * dropped.mT.unsqueeze(-2)
    return torch.einsum("...hte,...ehc->...thc", used, v[..., source, :, :]), weights.sum(-2).mT


def dense_semantic_conv(conv, x):
    """SemGCN's layer with an adjacency matrix for each channel."""
    nodes, (source, target) = conv.num_nodes, conv.edge_index
    logits = torch.full((nodes, nodes, conv.logits.shape[1]), -torch.inf, dtype=torch.float64)
    adjacency = logits.index_put((target, source), conv.logits.double()).softmax(1)
    eye = torch.eye(nodes, dtype=torch.float64).unsqueeze(-1)
    own, others = (x.double() @ w.double() for w in conv.weight.unbind(1))
    out = (adjacency * (eye * own.unsqueeze(-3) + (1 - eye) * others.unsqueeze(-3))).sum(-2)
    return out if conv.bias is None else out + conv.bias.double()


def dense_deformable(maps, locations, weights):
    """Bilinear sampling as a tent function over every pixel of every map."""
    out = 0
    for level, image in enumerate(maps):
        tents = []
        for axis, size in enumerate((image.shape[2], image.shape[1])):
            position = locations[:, :, :, level, :, axis, None] * size - 0.5
            position = torch.where(position.isfinite(), position, -9)
            tents.append((1 - (position - torch.arange(size)).abs()).clamp(min=0))
        out = out + torch.einsum(
            "bqhk,bqhkx,bqhky,byxhc->bqhc", weights[:, :, :, level], *tents, image
        )
    return out


def as_float64(*tensors):
    """Copies on the CPU to differentiate by."""
    return [None if t is None else t.detach().cpu().double().requires_grad_() for t in tensors]


def with_gradients(outputs, inputs):
    """The outputs, then their gradients for fixed cotangents that every dtype holds exactly."""
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    generator = torch.Generator().manual_seed(1)
    cotangents = [(torch.randint(-8, 9, y.shape, generator=generator) / 8).to(y) for y in outputs]
    inputs = [x for x in inputs if x is not None]
    grads = torch.autograd.grad(
        outputs, inputs, cotangents, allow_unused=True, materialize_grads=True
    )
    return [*outputs, *grads]


TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def assert_all_close(found, expected, dtype=torch.float32):
    """Errors are relative to each tensor's largest entry, or to 1 if that is smaller."""
    for number, (a, b) in enumerate(zip(found, expected, strict=True)):
        a, b = a.detach().cpu().double(), b.detach().cpu().double()
        limit = TOLERANCE[dtype] * max(1, b.abs().max() if b.numel() else 1)
        torch.testing.assert_close(
            a, b, rtol=0, atol=float(limit), msg=lambda text, n=number: f"result {n}: {text}"
        )


def random_edges(sources, targets, count):
    """Unsorted, with repeats and self-loops."""
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])


def randomize(module):
    """Moves every parameter and statistic off its neutral starting value."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                tensor.add_(
                    0.5 * torch.rand_like(tensor)
                    if "running_var" in name
                    else 0.1 * torch.randn_like(tensor)
                )
    return module
