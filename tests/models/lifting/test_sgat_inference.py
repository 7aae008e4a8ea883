"""An accelerated SGATNet gives what the plain network gives, however it is called."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from meshgraph.graphs import Skeleton
from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.models import DeFormer, Lifter, SGATNet
from meshgraph.nn import accelerate
from meshgraph.weights import save_model
from tests.models.lifting.sgat_pairs import assert_same_inference, kernel_calls, small_pair
from tests.reference import assert_all_close, randomize, with_gradients


@pytest.mark.parametrize(
    ("skeleton", "options", "shape"),
    [
        ("h36m16", {}, (1, 16, 2)),
        ("h36m17", {"channels": 70, "gate": False, "blocks": 3}, (2, 31, 17, 2)),
        ("coco17", {"channels": 200, "in_channels": 67, "out_channels": 65, "blocks": 1}, (17, 67)),
    ],
)
def test_one_kernel_equals_the_layers(skeleton, options, shape):
    plain = randomize(SGATNet(skeleton, **options)).eval()
    fused = accelerate(plain)
    with kernel_calls() as calls:
        assert_same_inference(fused, plain.double(), torch.randn(shape))
    assert calls.call_count == 1


def test_threads_keep_their_work_apart():
    fused, plain = small_pair()
    fused.requires_grad_(False)
    batches = torch.randn(4, 200, 16, 2)
    threads_before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(2) as callers:
            found = list(callers.map(fused, batches))
    finally:
        torch.set_num_threads(threads_before)
    assert_all_close(found, plain(batches.double()))


def test_only_the_copy_uses_the_kernel():
    plain = SGATNet("h36m16", channels=16).eval()
    accelerate(plain)
    with kernel_calls() as calls, torch.no_grad():
        plain(torch.randn(1, 16, 2))
    assert type(plain) is SGATNet
    assert not calls.called


def test_accelerating_twice_is_harmless():
    fused, plain = small_pair()
    twice = accelerate(fused)
    with kernel_calls() as calls:
        assert_same_inference(twice, plain)
    assert calls.call_count == 1


def test_reaches_the_network_inside_a_lifter(capsys):
    lifter = accelerate(Lifter(channels=16).eval())
    assert capsys.readouterr().out == "Fused the CPU inference of: net (SGATNet)\n"
    with kernel_calls() as calls, torch.no_grad():
        lifter(torch.rand(1, 17, 3))
    assert calls.call_count == 1


def test_reaches_the_network_inside_a_deformer(capsys):
    pytest.importorskip("timm")
    backbone = {"name": "test_resnet", "levels": [1, 2, 3, 4]}
    deformer = DeFormer(backbone=backbone, channels=32, start="lifted", lifter={"channels": 16})
    fused = accelerate(deformer)
    assert "lifted.lifter.net (SGATNet)" in capsys.readouterr().out
    with kernel_calls() as calls, torch.no_grad():
        fused.lifted.lifter(torch.rand(1, 17, 3))
    assert calls.call_count == 1


def test_a_subclass_and_a_large_graph_are_left_alone(capsys):
    class Doubled(SGATNet):
        def forward(self, x):
            return 2 * super().forward(x)

    large = SGATNet(torch.tensor([[0], [300]]), channels=4)
    copies = accelerate(nn.ModuleList([Doubled("h36m16", channels=4), large]))
    assert [type(net) for net in copies] == [Doubled, SGATNet]
    assert "Fused" not in capsys.readouterr().out


def test_other_inputs():
    fused, plain = small_pair()
    assert_same_inference(fused, plain, torch.randn(2, 16, 4).permute(2, 1, 0))
    assert_same_inference(fused, plain, torch.randn(1, 1, 2).expand(3, 16, 2))
    assert_same_inference(fused, plain, torch.randn(3 * 16, 2))  # the nodes of a PyG Batch
    with torch.no_grad(), pytest.raises(ValueError, match="expected features of shape"):
        fused(torch.randn(1, 16, 3))


def test_edges_that_are_passed_and_an_explainers_mask_count():
    fused, plain = small_pair()
    x = torch.randn(16, 2)
    edges = Skeleton.named("h36m16").edge_index[:, 4:]
    assert_same_inference(fused, plain, x, edges)

    mask = torch.rand(edges.shape[1])
    set_masks(fused, mask, edges)
    set_masks(plain, mask.double(), edges)
    assert_same_inference(fused, plain, x, edges)
    with torch.no_grad(), pytest.raises(ValueError, match="an explainer masks the edges"):
        fused(x)

    clear_masks(fused)
    clear_masks(plain)
    assert_same_inference(fused, plain, x)


def test_gradients_in_evaluation_mode():
    fused, plain = small_pair()
    x = torch.randn(4, 16, 2)
    found = with_gradients(fused(x), fused.parameters())
    expected = with_gradients(plain(x.double()), plain.parameters())
    assert_all_close(found, expected)

    fused.requires_grad_(False)
    x.requires_grad_()
    assert_all_close(with_gradients(fused(x), [x]), with_gradients(plain(x.double()), [x]))


def test_forward_mode_and_vmap():
    fused, plain = small_pair()
    x = torch.randn(4, 16, 2)
    with torch.no_grad():
        assert_all_close([torch.vmap(fused)(x)], [plain(x.double())])
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones_like(x))
            found = forward_ad.unpack_dual(fused(dual))
            expected = forward_ad.unpack_dual(plain(dual.double()))
    assert_all_close(found, expected)


@torch.no_grad()
def test_compile_export_and_autocast():
    fused, plain = small_pair()
    x = torch.randn(4, 16, 2)
    expected = plain(x.double())

    compiled = torch.compile(fused, fullgraph=True, backend="aot_eager")
    exported = torch.export.export(fused, (x,)).module()
    assert_all_close([compiled(x), exported(x)], [expected, expected])

    with torch.autocast("cpu", torch.bfloat16):
        found = fused(x)
        assert torch.equal(found, plain.float()(x))
    assert_all_close([found], [expected], torch.bfloat16)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_accelerated_and_reads_its_own_weights(duplicate):
    fused, plain = small_pair()
    duplicated = duplicate(fused)
    randomize(fused)
    with kernel_calls() as calls:
        assert_same_inference(duplicated, plain)
    assert calls.call_count == 1


def test_inference_keeps_no_model_or_weight_alive():
    fused, _ = small_pair()
    references = [weakref.ref(fused), weakref.ref(fused.output.weight)]
    del fused
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_trains_exactly_as_the_plain_network_and_saves_the_same_checkpoint(tmp_path):
    plain = Lifter(channels=16, dropout=0.1)
    fused = accelerate(plain)
    for name, lifter in {"plain": plain, "fused": fused}.items():
        torch.manual_seed(1)
        optimizer = torch.optim.Adam(lifter.parameters(), lr=1e-2)
        for _ in range(3):
            optimizer.zero_grad()
            lifter.train()(torch.rand(8, 17, 3)).square().mean().backward()
            optimizer.step()
            with torch.no_grad():
                lifter.eval()(torch.rand(8, 17, 3))  # a validation
        save_model(tmp_path / name, lifter)

    fused_tensors, fused_metadata = read_checkpoint(tmp_path / "fused")
    plain_tensors, plain_metadata = read_checkpoint(tmp_path / "plain")
    assert fused_metadata == plain_metadata
    torch.testing.assert_close(fused_tensors, plain_tensors, rtol=0, atol=0)
