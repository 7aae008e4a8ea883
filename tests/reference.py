"""Dense float64 formulas that judge the kernels. They share no code with the library.

In the einsums, ``t`` is a target, ``e`` an edge, ``h`` a head and ``c`` a channel.
"""

import torch

TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def dense_attention(q, k, v, edge_index, scale=None, bias=None, dropped=None):
    """Attention with a targets x edges matrix of scores. Returns the result and the weights.

    Args:
        dropped: Dropout's factor on each weight, ``[..., E, H]``.
    """
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    edge_keys = k[..., edge_index[0].long(), :, :]
    scores = torch.einsum("...thc,...ehc->...hte", q, edge_keys) * scale
    if bias is not None:
        scores = scores + bias.mT.unsqueeze(-2)
    return _softmax_and_sum(scores, v, edge_index, dropped)


def dense_additive(q, v, edge_index, vectors, slope, term, dropped=None):
    """GAT for two vectors and GATv2 for one, with every target scored against every edge.

    Args:
        term: GAT's bias ``[E, H]``, GATv2's edge features ``[E, H, C]``, or ``None``.
    """
    edge_keys = v[..., edge_index[0], :, :]

    def leaky_relu(x):
        return x.clamp(min=0) + slope * x.clamp(max=0)

    if len(vectors) == 2:
        query_terms = torch.einsum("...thc,hc->...ht", q, vectors[0])
        key_terms = torch.einsum("...ehc,hc->...he", edge_keys, vectors[1])
        if term is not None:
            key_terms = key_terms + term.mT
        scores = leaky_relu(query_terms.unsqueeze(-1) + key_terms.unsqueeze(-2))
    else:
        if term is not None:
            edge_keys = edge_keys + term
        pairs = q.unsqueeze(-3) + edge_keys.unsqueeze(-4)
        scores = torch.einsum("...tehc,hc->...hte", leaky_relu(pairs), vectors[0])
    return _softmax_and_sum(scores, v, edge_index, dropped)


def _softmax_and_sum(scores, v, edge_index, dropped):
    """Of ``scores`` ``[..., H, targets, E]``, only those of an edge's own target count."""
    source, target = edge_index.long()
    is_own_target = target == torch.arange(scores.shape[-2]).unsqueeze(1)
    allowed = is_own_target & (scores > -torch.inf)
    weights = scores.masked_fill(~allowed, -1e300).softmax(-1) * allowed
    applied = weights if dropped is None else weights * dropped.mT.unsqueeze(-2)
    out = torch.einsum("...hte,...ehc->...thc", applied, v[..., source, :, :])
    return out, weights.sum(-2).mT


def dense_semantic_conv(conv, x):
    """SemGCN's layer with an adjacency matrix for each channel."""
    nodes = conv.num_nodes
    source, target = conv.edge_index
    logits = torch.full((nodes, nodes, conv.logits.shape[1]), -torch.inf, dtype=torch.float64)
    adjacency = logits.index_put((target, source), conv.logits.double()).softmax(1)

    # A node's own message has a weight matrix of its own.
    own, others = (x.double() @ weight.double() for weight in conv.weight.unbind(1))
    eye = torch.eye(nodes, dtype=torch.float64).unsqueeze(-1)
    messages = eye * own.unsqueeze(-3) + (1 - eye) * others.unsqueeze(-3)
    out = (adjacency * messages).sum(-2)
    return out if conv.bias is None else out + conv.bias.double()


def _tent(locations, size):
    """The weight of each of ``size`` pixels along one axis. A location not finite gives zeros."""
    far_outside = -9
    position = locations.unsqueeze(-1) * size - 0.5
    position = torch.where(position.isfinite(), position, far_outside)
    return (1 - (position - torch.arange(size)).abs()).clamp(min=0)


def dense_deformable(maps, locations, weights):
    """Bilinear sampling as a tent function over every pixel of every map."""
    out = 0
    for level, image in enumerate(maps):
        height, width = image.shape[1:3]
        along_x = _tent(locations[:, :, :, level, :, 0], width)
        along_y = _tent(locations[:, :, :, level, :, 1], height)
        level_weights = weights[:, :, :, level]
        out = out + torch.einsum(
            "bqhk,bqhkx,bqhky,byxhc->bqhc", level_weights, along_x, along_y, image
        )
    return out


def as_float64(*tensors):
    """Copies on the CPU to differentiate by."""
    return [None if x is None else x.detach().cpu().double().requires_grad_() for x in tensors]


def with_gradients(outputs, inputs):
    """The outputs, then their gradients for fixed cotangents that every dtype holds exactly."""
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    inputs = [x for x in inputs if x is not None]
    generator = torch.Generator().manual_seed(1)
    cotangents = []
    for output in outputs:
        eighths = torch.randint(-8, 9, output.shape, generator=generator) / 8
        cotangents.append(eighths.to(output))

    grads = torch.autograd.grad(
        outputs, inputs, cotangents, allow_unused=True, materialize_grads=True
    )
    return [*outputs, *grads]


def assert_all_close(found, expected, dtype=torch.float32):
    """Errors are relative to each tensor's largest entry, or to 1 if that is smaller."""
    for number, pair in enumerate(zip(found, expected, strict=True)):
        actual, wanted = (tensor.detach().cpu().double() for tensor in pair)
        largest = wanted.abs().max() if wanted.numel() else 1
        torch.testing.assert_close(
            actual,
            wanted,
            rtol=0,
            atol=float(TOLERANCE[dtype] * max(1, largest)),
            msg=lambda text, number=number: f"result {number}: {text}",
        )


def random_edges(sources, targets, count):
    """Unsorted, with repeats and self-loops."""
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])


def randomize(module):
    """Moves every parameter and statistic off its neutral starting value."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if not tensor.is_floating_point():
                continue
            if "running_var" in name:  # it has to stay positive
                tensor.add_(0.5 * torch.rand_like(tensor))
            else:
                tensor.add_(0.1 * torch.randn_like(tensor))
    return module
