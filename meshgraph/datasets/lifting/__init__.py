"""Pairs of 2D keypoints and 3D joints, for lifters."""
