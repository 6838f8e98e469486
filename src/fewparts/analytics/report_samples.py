"""Collect the visual content of a counting report: a frame, a heatmap, paths and crossings."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from fewparts.analytics.counter import Counting
from fewparts.analytics.records import Crossing, TrackSummary, Update
from fewparts.errors import InputError
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import cxcywh_to_xyxy, get_box_centers, get_box_sizes
from fewparts.video.records import Moment, TrackedFrame

# These limits bound the report's size and the sampler's memory, however long the run is.
_MAX_PATH_COUNT = 200
_MAX_POINTS_PER_PATH = 40
_MAX_CROSSING_COUNT = 24
_HEATMAP_LONG_SIDE_CELLS = 120
_POSITION_INTERVAL_SECONDS = 0.2
# The side of a crossing's square crop: in the frame, relative to the box, and in the report.
_CROP_BOX_SIZES = 2.4
_CROP_SIZE_PIXELS = 180

type PathPoints = list[list[float]]  # An [x, y] in scene pixels for each point.


@dataclass(frozen=True, kw_only=True)
class CrossingSample:
    """An image of an object just after it crossed a line.

    Attributes:
        crossing: The crossing.
        image: A square crop around the object.
        box: float (2, 2), the top left and bottom right of its box, as fractions of the crop.
        endpoints: float (2, 2), the line's endpoints, as fractions of the crop.
    """

    crossing: Crossing
    image: Image.Image
    box: Array
    endpoints: Array


class Reservoir[Item](list[Item]):
    """A uniform random sample of at most `capacity` items from a stream (reservoir sampling)."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._offered_count = 0
        self._rng = np.random.default_rng(0)

    def draw_slot(self) -> slice | None:
        """Return the slice to which to assign the stream's next item, or None to discard it.

        The draw comes first so that an expensive item is built only if it is kept.
        """
        self._offered_count += 1
        index = len(self)
        if index >= self._capacity:
            index = int(self._rng.integers(self._offered_count))
        return slice(index, index + 1) if index < self._capacity else None


class ReportSampler:
    """Samples a count for its report. Pass it every `Update` of the count.

    Attributes:
        source: The name of the first frame's file or camera.
        frame: The first frame that is neither blank nor unfamiliar, or else the first frame.
        heatmap: float (row_count, column_count), the object-seconds spent in each cell.
        paths: A random sample of ended tracks, each as its class name and its anchor's path.
        crossing_samples: A random sample of crossings.
    """

    def __init__(self, counting: Counting) -> None:
        self._counting = counting
        self.source = ""
        self.frame: Image.Image | None = None
        self.heatmap = np.zeros((1, 1))
        self.paths = Reservoir[tuple[str, PathPoints]](_MAX_PATH_COUNT)
        self.crossing_samples = Reservoir[CrossingSample](_MAX_CROSSING_COUNT)
        self._active_paths: dict[int, PathPoints] = {}
        self._has_good_frame = False
        self._seconds_since_positions = 0.0

    def add_update(self, update: Update) -> None:
        """Sample the frame, crossings and ended tracks of `update`."""
        for summary in update.objects:
            points = self._active_paths.pop(summary.track, [])
            if len(points) > 1 and (slot := self.paths.draw_slot()):
                self.paths[slot] = [(summary.class_name, points)]
            self._apply_final_class(summary)
        frame = update.moment
        if frame is None:
            return
        if not self.source:
            self.source = frame.source
            frame_shape = np.array(self._counting.frame_shape)
            heatmap_shape = np.ceil(frame_shape * _HEATMAP_LONG_SIDE_CELLS / frame_shape.max())
            self.heatmap = np.zeros(heatmap_shape.astype(int))
        is_good_frame = not (frame.quality.is_blank or frame.quality.is_unfamiliar)
        if not self.frame or (is_good_frame and not self._has_good_frame):
            self.frame = _try_read_image(frame)
            self._has_good_frame = is_good_frame
        self._seconds_since_positions += frame.duration
        if self._seconds_since_positions >= _POSITION_INTERVAL_SECONDS - 1e-6:
            self._record_positions(frame, self._seconds_since_positions)
            self._seconds_since_positions = 0
        for crossing in update.crossings:
            self._sample_crossing(frame, crossing)

    def _apply_final_class(self, summary: TrackSummary) -> None:
        """Replace the provisional class in the sampled crossings of a track that has ended."""
        for index, sample in enumerate(self.crossing_samples):
            if sample.crossing.track == summary.track:
                crossing = sample.crossing._replace(class_name=summary.class_name)
                self.crossing_samples[index] = replace(sample, crossing=crossing)

    def _record_positions(self, frame: TrackedFrame, weight_seconds: float) -> None:
        """Add each track's anchor point to the heatmap and to its path."""
        boxes = self._counting.to_scene_coordinates(frame.found.xyxy, frame)
        anchor_offset = (0, self._counting.scene.anchor_fraction - 0.5)
        anchors = get_box_centers(boxes) + get_box_sizes(boxes) * anchor_offset
        cells = (anchors[:, ::-1] * self.heatmap.shape / self._counting.frame_shape).astype(int)
        rows, columns = np.minimum(cells, np.subtract(self.heatmap.shape, 1)).T
        np.add.at(self.heatmap, (rows, columns), weight_seconds)
        for track_id, anchor in zip(frame.track_ids.tolist(), anchors.tolist(), strict=True):
            points = self._active_paths.setdefault(track_id, [])
            points.append(anchor)
            if len(points) > _MAX_POINTS_PER_PATH:
                # Drop the interior point whose two neighbors are closest to each other.
                neighbor_distances = np.hypot(*np.subtract(points[2:], points[:-2]).T)
                del points[1 + int(neighbor_distances.argmin())]

    def _sample_crossing(self, frame: TrackedFrame, crossing: Crossing) -> None:
        boxes = frame.found.xyxy[frame.track_ids == crossing.track]
        if not len(boxes):
            return
        slot = self.crossing_samples.draw_slot()
        if slot is None or (image := _try_read_image(frame)) is None:
            return
        crop_size = float(get_box_sizes(boxes).max()) * _CROP_BOX_SIZES
        crop_box = cxcywh_to_xyxy(get_box_centers(boxes), np.full((1, 2), crop_size))[0]
        crop = image.transform(
            (_CROP_SIZE_PIXELS, _CROP_SIZE_PIXELS),
            Image.Transform.EXTENT,
            crop_box.tolist(),
            Image.Resampling.BILINEAR,
        )
        (line,) = (line for line in self._counting.scene.lines if line.name == crossing.line)
        endpoints = line.endpoints * np.divide(image.size, self._counting.frame_shape[::-1])
        sample = CrossingSample(
            crossing=crossing,
            image=crop,
            box=(boxes.reshape(2, 2) - crop_box[:2]) / crop_size,
            endpoints=(endpoints - crop_box[:2]) / crop_size,
        )
        self.crossing_samples[slot] = [sample]


def _try_read_image(frame: Moment) -> Image.Image | None:
    """Return the frame's image, or None if it has none or its file is no longer readable."""
    try:
        return Image.fromarray(frame.image) if frame.read_pixels else None
    except InputError:
        return None
