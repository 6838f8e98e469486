"""Column indices of the matrices that the pipeline's stages exchange.

These matrices have one element type and take part in vectorized arithmetic, so they are plain
arrays with named columns. Rows that mix types use structured dtypes instead.
"""

# A region of interest (ROI) is a parallelogram, stored as a float32 row in pixels: its center, the
# vector that spans its width, and the vector that spans its height. An axis-aligned ROI has
# ROI_WIDTH_Y = ROI_HEIGHT_X = 0. Negating the width vector flips the ROI horizontally.
ROI_CENTER_X = 0
ROI_CENTER_Y = 1
ROI_WIDTH_X = 2
ROI_WIDTH_Y = 3
ROI_HEIGHT_X = 4
ROI_HEIGHT_Y = 5
ROI_COLUMN_COUNT = 6
# The same columns as (x, y) pairs, for NumPy code.
ROI_CENTER = slice(ROI_CENTER_X, ROI_CENTER_Y + 1)
ROI_WIDTH_VECTOR = slice(ROI_WIDTH_X, ROI_WIDTH_Y + 1)
ROI_HEIGHT_VECTOR = slice(ROI_HEIGHT_X, ROI_HEIGHT_Y + 1)

# Box deltas are a float32 row: the shift of the center as a fraction of the box's size, and the
# logarithm of the size ratio. A classifier's output row is its logits followed by its box deltas.
DELTA_X = 0
DELTA_Y = 1
DELTA_LOG_WIDTH = 2
DELTA_LOG_HEIGHT = 3
BOX_DELTA_COUNT = 4

# A sliding window is an int32 row: the index of its level, its position in that level in cells,
# and its cascade score. Where the score is not needed, rows may end before WINDOW_SCORE.
WINDOW_LEVEL = 0
WINDOW_Y = 1
WINDOW_X = 2
WINDOW_SCORE = 3
WINDOW_COLUMN_COUNT = 4
