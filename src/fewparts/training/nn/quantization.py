"""The choice of scale for quantized activations."""

import numpy as np

from fewparts.kernels.arrays import Array

MAX_ACTIVATION = 127  # Activations are stored in 7 bits.


def compute_activation_scales(peaks: Array, min_peak_fraction: float, headroom: float) -> Array:
    """Return the float value of one quantization step for each channel.

    Args:
        peaks: Each channel's largest activation on the calibration samples.
        min_peak_fraction: The lower limit of a peak, as a fraction of the mean peak. It keeps a
            channel that was nearly inactive during calibration from saturating later.
        headroom: The largest representable activation, as a multiple of the peak.
    """
    min_peak = peaks.mean() * min_peak_fraction + 1e-6
    return np.maximum(peaks, min_peak) * (headroom / MAX_ACTIVATION)
