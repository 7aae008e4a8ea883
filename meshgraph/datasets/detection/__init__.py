"""Pictures with 2D keypoints, for detectors."""
