"""The whole model, in each of its variants."""

import copy
import inspect
from unittest import mock

import pytest
import torch

from benchmarks.attention import dense_mask
from meshgraph.models import Lifter, PoseFrontEnd, PoseMachine
from meshgraph.models.deformer.ablations import FullSelfAttention
from meshgraph.nn import factorize
from meshgraph.training.tasks.mesh_losses import mesh_losses
from meshgraph.weights import load_model, save_model
from tests.models.deformer.builders import HIPS, TINY_BACKBONE, build, labelled
from tests.reference import assert_all_close, dense_deformable, randomize

pytest.importorskip("timm")

SWIN = {
    "name": "swin_tiny_patch4_window7_224",
    "img_size": 64,
    "embed_dim": 24,
    "depths": (1, 1, 1, 1),
}
HRNET = {"name": "hrnet_w18_small", "levels": [1, 2, 3, 4], "feature_location": ""}
VARIANTS = {
    "paper": {},
    "full resolution": {"vertices": None},
    "one level": {"backbone": TINY_BACKBONE | {"levels": [4]}, "global_level": False},
    "vit": {"backbone": {"name": "test_vit"}, "stages": 1},
    "swin": {"backbone": SWIN, "top_down": True},
    "hrnet": {"backbone": HRNET},
    "template queries from a point": {"queries": "template", "start": "point"},
    "learned start": {"start": "learned", "cross_attention": "bilinear"},
    "dense": {"self_attention": "full", "cross_attention": "full"},
    "lifted": {"start": "lifted", "lifter": {"channels": 16, "blocks": 1}, "upsampler": "compact"},
}


@pytest.fixture(scope="module")
def small_body(body):
    return body.coarsen(700)


def options_of(variant):
    if variant == "front end":
        machine = factorize(PoseMachine(channels=32, stages=1), {"stages.0.first": 0.5})
        return {"backbone": PoseFrontEnd(machine)}
    return VARIANTS[variant]


@pytest.mark.parametrize("variant", [*VARIANTS, "front end"])
def test_each_variant_has_gradients_and_reopens_with_its_body(small_body, variant, tmp_path):
    model = build(small_body, **options_of(variant))
    batch = labelled(small_body)
    randomize(model.layers)
    randomize(model.scale)

    result = model(batch.images)
    assert result.vertices.shape == (2, 700, 3)
    assert len(result.nodes) == 3
    torch.testing.assert_close(result.joints[:, HIPS].mean(1), torch.zeros(2, 3))

    sum(vars(mesh_losses(model, result, batch)).values()).backward()
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            # A parameter without a gradient would stop training on several devices.
            assert parameter.grad is not None, name
            assert parameter.grad.isfinite().all(), name

    save_model(tmp_path / "a.safetensors", model.eval())
    loaded = load_model(tmp_path / "a.safetensors")
    assert torch.equal(loaded(batch.images).vertices, model(batch.images).vertices)
    assert torch.equal(loaded.template.faces.long(), small_body.faces)


def test_the_config_holds_every_argument_but_the_body(small_body):
    model = build(small_body)
    arguments = set(inspect.signature(type(model)).parameters)
    assert set(model.config) == arguments - {"body", "sampling"}


def test_the_decoder_equals_dense_attention_and_sampling_in_float64(small_body):
    model = build(small_body).eval()
    images = torch.rand(2, 3, 64, 48)
    randomize(model.layers)

    reference = copy.deepcopy(model).double()
    mask = dense_mask(model.template.edge_index, len(model.template.nodes))
    for layer in reference.layers:
        layer.self_attention.__class__ = FullSelfAttention
        layer.self_attention.mask = mask

    def dense_sampling(maps, locations, weights, *_, **__):
        return dense_deformable(maps, locations, weights)

    fused_sampling = "meshgraph.nn.vision.deformable_mesh_attention.deformable_attention"
    with mock.patch(fused_sampling, dense_sampling):
        expected = reference(images.double())
    assert_all_close(model(images).nodes, expected.nodes)


def test_each_layer_samples_where_the_last_one_put_the_mesh(small_body):
    model = build(small_body)
    sampled_at = []

    def record_points(module, arguments):
        _query, points, *_ = arguments
        sampled_at.append(points)

    for layer in randomize(model.layers):
        layer.cross_attention.register_forward_pre_hook(record_points)
    nodes = model(torch.rand(1, 3, 64, 64)).nodes

    for points, nodes_before in zip(sampled_at, nodes[:-1], strict=True):
        assert torch.equal(points, nodes_before[..., :2])
    assert not torch.equal(nodes[1], nodes[2])


@pytest.mark.parametrize(("upsampler", "max_metres"), [("compact", 0.005), ("linear", 0.02)])
def test_untrained_it_gives_the_template_at_its_true_size(body, upsampler, max_metres):
    batch = labelled(body, count=1)
    result = build(body, vertices=431, upsampler=upsampler)(batch.images)
    errors = (result.vertices - batch.vertices).norm(dim=-1)
    assert errors.mean() < max_metres


def test_bad_options_are_named(small_body):
    with pytest.raises(ValueError, match="start must be one of"):
        build(small_body, start="zero")
    with pytest.raises(ValueError, match="cross_attention of"):
        build(small_body, cross_attention="none")
    with pytest.raises(ValueError, match="encoding 'robust'"):
        build(small_body, start="lifted", lifter=Lifter(encoding="person"))
