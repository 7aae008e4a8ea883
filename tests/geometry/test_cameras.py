import torch

from meshgraph.geometry.cameras import fit_camera, to_image


def test_a_camera_is_recovered_from_the_joints_that_count():
    joints = torch.randn(3, 9, 3)
    cameras = torch.tensor([[2.0, 0.3, -1], [0.1, 5, 5], [1, 0, 0]])
    points = to_image(joints, cameras)
    weights = torch.ones(3, 9)

    # The first sample lacks four joints. The last has only one, which fixes no camera.
    points[0, :4] = torch.nan
    weights[0, :4] = 0
    weights[2, 1:] = 0
    expected = cameras.clone()
    expected[2] = 0

    torch.testing.assert_close(fit_camera(joints, points, weights), expected)
