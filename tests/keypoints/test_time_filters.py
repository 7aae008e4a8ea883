import numpy as np

from meshgraph.keypoints.time_filters import fill_gaps, smooth_motion


def test_gaps():
    values = np.array([np.nan, 1, np.nan, 3, np.nan, np.nan, np.nan, 7])
    assert fill_gaps(values).tolist() == [1, 1, 2, 3, 4, 5, 6, 7]
    np.testing.assert_equal(fill_gaps(values, 2), [1, 1, 2, 3, np.nan, np.nan, np.nan, 7])


def test_smoothing_stills_jitter_and_keeps_a_punch():
    seconds = np.arange(150) / 30
    true = np.zeros((150, 1, 3))
    true[:, 0, 0] = 0.6 * np.exp(-(((seconds - 4) / 0.1) ** 2))  # out and back in 1/3 second
    noisy = true + np.random.default_rng(0).normal(0, 0.01, true.shape)
    noisy[30, 0, 2] += 0.4  # one stray frame

    smooth = smooth_motion(noisy, 30)
    assert np.abs(smooth[5:90]).max() < 0.02
    assert smooth[:90].std() < 0.005

    reach = smooth[:, 0, 0]
    assert reach.argmax() == 120
    assert reach[120] > 0.55
