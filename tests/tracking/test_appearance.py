import numpy as np
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st

from fewparts.tracking.appearance import extract_color_descriptors


@given(st.integers(0, 2**32), st.sampled_from([(), (3,)]))
def test_extract_color_descriptors_matches_reference(seed, channel_shape):
    pixels = generate_noise(seed, 60, 80, *channel_shape)
    x1, y1, x2, y2 = 7, 3, 80, 60
    rows = (y1 + (y2 - y1) * np.arange(1, 13) / 13).astype(int)
    columns = (x1 + (x2 - x1) * (np.arange(4) + 3.5) / 10).astype(int)
    band_means = np.atleast_3d(pixels)[rows][:, columns].reshape(4, 12, -1).sum(axis=1) // 12
    [descriptor] = extract_color_descriptors(pixels, np.float32([[x1, y1, x2, y2]]))
    np.testing.assert_array_equal(descriptor, np.broadcast_to(band_means, (4, 3)).ravel())
