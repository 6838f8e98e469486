"""Ridge regression from a window's cells to its object's box."""

import numpy as np
import scipy.linalg

from fewparts.kernels.arrays import Array
from fewparts.ops.columns import BOX_DELTA_COUNT
from fewparts.training.proposals.layout import DetectorLayout
from fewparts.training.proposals.mining import WindowSamples

_RIDGE_PENALTY = 1000  # Keeps the regressor from overfitting the few training objects.


def fit_box_regressor(
    samples: WindowSamples, layout: DetectorLayout, cells: Array
) -> tuple[Array, Array]:
    """Fit a weighted linear model of the box deltas of positive windows.

    Args:
        samples: The positive windows.
        layout: The detector's window.
        cells: The (channel, row, column) of each feature column, as in `WindowMiner.cells`.

    Returns:
        The float32 weights, (4, channel_count, height, width), and the float32 bias, (4,).
    """
    regression_weights = np.zeros((BOX_DELTA_COUNT, *layout.window), np.float32)
    cell_count = regression_weights[0].size  # Any further feature columns are repeats.
    sample_weights = (samples.weights / samples.weights.sum()).astype(np.float32)
    row_scales = np.sqrt(sample_weights)[:, None]
    features = samples.features[:, :cell_count].astype(np.float32)
    feature_mean = sample_weights @ features
    target_mean = sample_weights @ samples.box_deltas
    features -= feature_mean
    features *= row_scales
    targets = ((samples.box_deltas - target_mean) * row_scales).astype(np.float32)
    gram = (features.T @ features).astype(np.float64) + _RIDGE_PENALTY * np.eye(cell_count)
    solution = scipy.linalg.solve(gram, features.T @ targets, assume_a="pos")
    channels, rows, columns = (cells[:cell_count] - [0, *layout.window_offset]).T
    regression_weights[:, channels, rows, columns] = solution.T
    return regression_weights, (target_mean - feature_mean @ solution).astype(np.float32)
