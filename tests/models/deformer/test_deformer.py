import copy
from unittest import mock

import pytest
import torch

from benchmarks.attention import dense_mask
from meshgraph.datasets.recovery.bodies import LABELS, Bodies
from meshgraph.geometry.cameras import to_image
from meshgraph.models import DeFormer, Lifter, PoseFrontEnd, PoseMachine
from meshgraph.models.deformer.ablations import FullSelfAttention
from meshgraph.models.deformer.lifted_start import heatmap_peaks
from meshgraph.nn import factorize
from meshgraph.training.tasks.mesh_losses import laplacian, mesh_losses
from meshgraph.weights import load_model, save_model
from tests.reference import assert_all_close, dense_deformable, randomize

pytest.importorskip("timm")

TINY = {"name": "test_resnet", "levels": [1, 2, 3, 4]}
VARIANTS = {
    "paper": {},
    "full resolution": {"vertices": None},
    "one level": {"backbone": TINY | {"levels": [4]}, "global_level": False},
    "vit": {"backbone": {"name": "test_vit"}, "stages": 1},
    "swin": {
        "backbone": {
            "name": "swin_tiny_patch4_window7_224",
            "img_size": 64,
            "embed_dim": 24,
            "depths": (1, 1, 1, 1),
        },
        "top_down": True,
    },
    "hrnet": {
        "backbone": {"name": "hrnet_w18_small", "levels": [1, 2, 3, 4], "feature_location": ""}
    },
    "template queries from a point": {"queries": "template", "start": "point"},
    "learned start": {"start": "learned", "cross_attention": "bilinear"},
    "dense": {"self_attention": "full", "cross_attention": "full"},
    "lifted": {"start": "lifted", "lifter": {"channels": 16, "blocks": 1}, "upsampler": "compact"},
}


@pytest.fixture(scope="module")
def small(body):
    return body.coarsen(700)


def build(body, **options):
    return DeFormer(
        body,
        **{
            "vertices": 110,
            "backbone": TINY,
            "channels": 16,
            "heads": 2,
            "layers": 2,
            "feedforward": 16,
        }
        | options,
    )


def labelled(body, count=2):
    """The body at rest, facing the camera, with every label."""
    flip = torch.tensor([1.0, -1, -1])
    vertices = ((body.vertices - body.joints[2:4].mean(0)) * flip).repeat(count, 1, 1)
    rows = body.rig.keypoints | dict(zip(body.skeleton.names, body.regressor, strict=True))
    joints = torch.stack([rows[name] for name in LABELS.names]) @ vertices
    camera, known = torch.tensor([0.45, 0.5, 0.5]).repeat(count, 1), torch.ones(count, 19, 1)
    flat = torch.cat([to_image(joints, camera)[..., :2], known], -1)
    images = torch.rand(count, 3, 64, 64)
    return Bodies(
        images,
        flat,
        torch.cat([joints, known], -1),
        vertices,
        torch.ones(count, dtype=bool),
        camera,
        torch.ones(count),
    )


@pytest.mark.parametrize("name", [*VARIANTS, "front end"])
def test_each_variant_learns_and_reopens_with_its_body(small, name, tmp_path):
    options = VARIANTS.get(name)
    if options is None:
        options = {
            "backbone": PoseFrontEnd(
                factorize(PoseMachine(channels=32, stages=1), {"stages.0.first": 0.5})
            )
        }
    model, batch = build(small, **options), labelled(small)
    randomize(model.layers), randomize(model.scale)
    result = model(batch.images)
    assert result.vertices.shape == (2, 700, 3) and len(result.nodes) == 3
    torch.testing.assert_close(result.joints[:, 2:4].mean(1), torch.zeros(2, 3))
    sum(mesh_losses(model, result, batch).values()).backward()
    # A parameter without a gradient would stop training on several devices.
    idle = [
        key
        for key, p in model.named_parameters()
        if p.requires_grad and (p.grad is None or not p.grad.isfinite().all())
    ]
    assert not idle
    save_model(tmp_path / "a.safetensors", model.eval())
    loaded = load_model(tmp_path / "a.safetensors")
    assert torch.equal(loaded(batch.images).vertices, model(batch.images).vertices)
    assert torch.equal(loaded.template.faces.long(), small.faces)


def test_the_decoder_equals_dense_attention_and_sampling_in_float64(small):
    model, image = build(small).eval(), torch.rand(2, 3, 64, 48)
    randomize(model.layers)
    exact = copy.deepcopy(model).double()
    for layer in exact.layers:
        layer.self_attention.__class__ = FullSelfAttention
        layer.self_attention.mask = dense_mask(model.template.edge_index, 124)
    with mock.patch(
        "meshgraph.nn.vision.deformable_mesh_attention.deformable_attention",
        lambda *args: dense_deformable(*args[:3]),
    ):
        expected = exact(image.double())
    assert_all_close(model(image).nodes, expected.nodes)


def test_each_layer_samples_where_the_last_one_put_the_mesh(small):
    model, seen = build(small), []
    for layer in randomize(model.layers):
        layer.cross_attention.register_forward_pre_hook(lambda _, args: seen.append(args[1]))
    nodes = model(torch.rand(1, 3, 64, 64)).nodes
    assert all(
        torch.equal(points, before[..., :2]) for points, before in zip(seen, nodes, strict=False)
    )
    assert not torch.equal(nodes[1], nodes[2])


def test_untrained_it_gives_the_template_at_its_true_size(body):
    batch = labelled(body, 1)
    for upsampler, most in (("compact", 0.005), ("linear", 0.02)):
        result = build(body, vertices=431, upsampler=upsampler)(batch.images)
        assert (result.vertices - batch.vertices).norm(dim=-1).mean() < most


def test_losses_vanish_at_the_truth_and_follow_the_flags(small):
    model, batch = build(small, vertices=None, smoothing=0), labelled(small)
    truth = to_image(
        torch.cat([model.template.regressor @ batch.vertices, batch.vertices], 1), batch.camera
    )
    result = model(batch.images)._replace(nodes=[truth] * 3)
    result = result._replace(**dict(zip(result._fields, model.densify(truth), strict=False)))
    terms = mesh_losses(model, result, batch)
    assert (
        max(value for key, value in terms.items() if key != "flat") < 1e-4 and terms["flat"] < 0.02
    )

    moved = result._replace(nodes=[truth + torch.tensor([0.0, 0, 0.1])] * 3)
    terms = mesh_losses(model, moved, batch)
    assert [float(terms[key]) for key in ("vertices", "joints", "regressed")] == pytest.approx(
        [0.1] * 3, abs=1e-4
    )
    assert terms["laplacian"] < 1e-4

    flat = batch._replace(
        joints=0 * batch.joints, has_mesh=~batch.has_mesh, camera=0 * batch.camera
    )
    terms = mesh_losses(model, model(batch.images), flat)
    assert terms.pop("flat") > 0 and not any(terms.values())
    hidden = flat.keypoints.clone()
    hidden[:, 9, 2] = 0
    losses = [
        mesh_losses(model, moved, flat._replace(keypoints=hidden + x))["flat"]
        for x in (0, torch.eye(19)[9, :, None] * torch.eye(3)[0])
    ]
    assert losses[0] == losses[1]


def test_the_laplacian_is_the_cotangent_matrix(small):
    template, x = build(small).template, torch.randn(2, 110, 3)
    matrix = torch.zeros(110, 110).index_put(
        tuple(template.laplacian_index.flip(0)), template.laplacian_weight
    )
    assert_all_close([laplacian(x, template)], [matrix.double() @ x.double()])


def test_heatmap_peaks_are_finer_than_cells():
    centre = torch.tensor([10.3, 20.9])
    distance = (
        (torch.cartesian_prod(torch.arange(32.0), torch.arange(24.0)).flip(1) + 0.5 - centre)
        .square()
        .sum(1)
    )
    logits = (0.9 * (-distance / 2).exp()).logit(1e-9).view(1, 1, 32, 24)
    peak = heatmap_peaks(logits, torch.arange(24.0))[0, 0]
    assert abs(peak[2] - 9.8) < 0.08
    assert (peak[:2] * torch.tensor([24, 32]) - centre).abs().max() < 0.08


def test_bad_options_are_named(small):
    with pytest.raises(ValueError, match="start must be one of"):
        build(small, start="zero")
    with pytest.raises(ValueError, match="cross_attention of"):
        build(small, cross_attention="none")
    with pytest.raises(ValueError, match="encoding 'robust'"):
        build(small, start="lifted", lifter=Lifter(encoding="person"))
