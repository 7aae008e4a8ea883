"""Networks from 2D keypoints to 3D joints."""
