"""Augmented crops from several sources."""

import torch

from meshgraph.datasets import CocoBodies, MixedBodies, SyntheticBodies
from meshgraph.datasets.recovery.bodies import Bodies
from meshgraph.geometry import vertex_normals
from meshgraph.geometry.cameras import to_image


def test_augmented_renders_keep_their_labels_together(body, coco, mocap):
    sources = {"renders": SyntheticBodies(body, mocap, coco, vary=True), "photos": CocoBodies(coco)}
    data = MixedBodies(sources, body, weights={"renders": 3, "photos": 1}, size=48)
    batch = data.batch(0, 0, 24)
    assert all(map(torch.equal, batch, data.batch(0, 0, 24)))
    assert 12 < batch.has_mesh.sum() < 24
    assert not batch.joints[~batch.has_mesh].any()
    assert not batch.camera[~batch.has_mesh].any()

    renders = Bodies._make(column[batch.has_mesh] for column in batch)
    rows = [data.skeleton.index(name) for name in body.skeleton.names]
    joints_3d = renders.joints[:, rows, :3]
    torch.testing.assert_close(body.regressor @ renders.vertices, joints_3d, atol=2e-3, rtol=0)
    errors_2d = to_image(joints_3d, renders.camera)[..., :2] - renders.keypoints[:, rows, :2]
    assert errors_2d.norm(dim=-1).mean() < 0.02

    # A mirrored mesh whose vertices were not swapped would be inside out.
    outwards = renders.vertices - renders.vertices.mean(1, keepdim=True)
    normals = vertex_normals(renders.vertices, body.faces)
    assert ((normals * outwards).sum((1, 2)) > 0).all()
