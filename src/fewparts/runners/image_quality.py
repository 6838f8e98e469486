"""Recognize still images whose counts cannot be trusted: blank ones, and unfamiliar ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fewparts.detections import Detections
from fewparts.inference.drift import compute_frame_statistics
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.runners.frame_inference import DetectionJob
from fewparts.utils.warning_log import WarningLog
from fewparts.video.records import DescribedFrame, FrameQuality, Source
lazy from fewparts.tracking.appearance import DESCRIPTOR_LENGTH

# The fraction of pixels that a caption, a scale bar or hot pixels may cover in a blank image.
_MAX_OVERLAY_FRACTION = 0.05
_MAX_BLACK_LEVEL = 24  # Video's black level is 16, and a covered sensor adds noise.
_MIN_SATURATED_LEVEL = 250
# An image is in color if its channels differ by more than this in this fraction of its pixels.
# Lower values would also flag the chroma noise and the colored captions of gray images.
_MAX_GRAY_CHANNEL_RANGE = 16
_MIN_COLOR_FRACTION = 2 * _MAX_OVERLAY_FRACTION
_COLOR_SAMPLES_PER_SIDE = 32


@dataclass(frozen=True)
class StillImageJob(DetectionJob):
    """A `DetectionJob` that also sets each frame's `quality.is_blank` and `is_unfamiliar`."""

    def process_source(
        self, source: Source, warning_log: WarningLog, thread_count: int
    ) -> Iterator[DescribedFrame]:
        """Yield the source's frames with their detections. The color descriptors are zero."""
        for frame in super().process_source(source, warning_log, thread_count):
            pixels = frame.read_pixels()
            is_blank = is_blank_image(self.model, pixels, frame.detections)
            is_unfamiliar = not is_blank and is_unfamiliar_image(self.model, pixels)
            yield DescribedFrame(
                **vars(frame),
                color_descriptors=np.zeros((len(frame.detections), DESCRIPTOR_LENGTH), np.uint8),
                quality=FrameQuality(is_blank=is_blank, is_unfamiliar=is_unfamiliar),
            )


def is_blank_image(model: Model, pixels: Array, detections: Detections) -> bool:
    """Return whether the uint8 image `pixels` cannot show whether there are objects.

    An image of one exact color is blank, because no sensor delivers it. So is a black or saturated
    image, unless `model` finds objects in it or was trained on similar ones: in fluorescence, a
    dark field is a valid image without objects.
    """
    first_pixel = pixels[0, 0]
    if (pixels[len(pixels) // 2] == first_pixel).all() and (pixels == first_pixel).all():
        return True
    if (detections.confidence >= model.threshold).any():
        return False
    luma_samples, statistics = compute_frame_statistics(pixels)
    if model.drift_detector is not None and model.drift_detector.is_in_distribution(statistics):
        return False
    low, high = np.quantile(luma_samples, (_MAX_OVERLAY_FRACTION, 1 - _MAX_OVERLAY_FRACTION))
    # Normalization can map the clipped values of a 16-bit image to any one level.
    return bool(low == high or high <= _MAX_BLACK_LEVEL or low >= _MIN_SATURATED_LEVEL)


def is_unfamiliar_image(model: Model, pixels: Array) -> bool:
    """Return whether the uint8 image `pixels` is unlike all of the training images of `model`.

    It is if `model.drift_detector` rejects its brightness and detail, or if it is in color and no
    training image was. For a model without a drift detector, no image is.
    """
    if model.drift_detector is None:
        return False
    _, statistics = compute_frame_statistics(pixels)
    if not model.drift_detector.is_in_distribution(statistics):
        return True
    return _is_trained_on_gray_images(model) and _is_color_image(pixels)


def _is_trained_on_gray_images(model: Model) -> bool:
    """A default stage reads chroma if any training image has color. The papers' stages never do."""
    config = model.summary.config
    return "default" in (config.detector, config.categoriser) and model.pipeline.plane_count == 1


def _is_color_image(pixels: Array) -> bool:
    if pixels.ndim == 2:
        return False
    row_step, column_step = (side // _COLOR_SAMPLES_PER_SIDE + 1 for side in pixels.shape[:2])
    channel_ranges = np.ptp(pixels[::row_step, ::column_step], axis=2)
    return bool((channel_ranges > _MAX_GRAY_CHANNEL_RANGE).mean() >= _MIN_COLOR_FRACTION)
