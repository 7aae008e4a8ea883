"""Small gradients that look different when they are turned or flipped."""

import numpy as np

GREY = np.add.outer(np.arange(0, 120, 5), np.arange(0, 128, 4)).astype(np.uint8)  # 24 x 32
RGB = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)


def assert_shows(image, expected, tolerance=0):
    """``image`` is RGB, and its mean difference from ``expected`` is within ``tolerance``."""
    assert image.mode == "RGB"
    assert np.abs(np.asarray(image).astype(int) - expected).mean() <= tolerance
