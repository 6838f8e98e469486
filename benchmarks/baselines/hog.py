"""dlib's HOG detector, one per class, on images scaled so that objects fill its window."""

import time

import dlib
import numpy as np
from PIL import Image
from supervision import box_iou_batch

_MIN_WINDOW_SIZE = 40  # Half of dlib's default, so that images need less upscaling.
_MAX_SCALE_FACTOR = 2.5
_SMALL_OBJECT_QUANTILE = 0.1  # Objects at this quantile of size are scaled to fill the window.
_PADDING_PIXELS = 24  # dlib rejects a box at the edge of an image.
_MAX_TRAINING_BOX_IOU = 0.3  # A box that overlaps an earlier one by this much is not trained on.
_SCORE_THRESHOLD_OFFSET = -1.0  # Keeps weak detections, which average precision needs.


def _load_image(record, scale_factor):
    image = Image.open(record["path"]).convert("RGB")
    size = (round(image.width * scale_factor), round(image.height * scale_factor))
    padding = (_PADDING_PIXELS, _PADDING_PIXELS)
    return np.pad(np.array(image.resize(size)), (padding, padding, (0, 0)), "edge")


def _select_class_boxes(records, class_id):
    """Return each record's (n, 4) boxes of one class."""
    return [
        np.reshape(record["boxes"], (-1, 4))[np.equal(record["class_ids"], class_id)]
        for record in records
    ]


def _compute_box_sizes(boxes):
    """Return the square root of each box's area."""
    return np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def _compute_small_object_size(boxes):
    return np.quantile(_compute_box_sizes(boxes), _SMALL_OBJECT_QUANTILE)


def _set_aspect_ratio(boxes, aspect_ratio):
    """Return boxes with the same centers and areas, and a width of `aspect_ratio` times height."""
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    width_scale = np.sqrt(aspect_ratio)
    half_sizes = _compute_box_sizes(boxes)[:, None] * [width_scale / 2, 0.5 / width_scale]
    return np.hstack([centers - half_sizes, centers + half_sizes])


def _fit_detector(images, rectangles_by_image, window_size):
    """Train one detector, dropping the largest boxes until dlib accepts the rest."""
    options = dlib.simple_object_detector_training_options()
    options.detection_window_size = int(window_size**2)
    options.upsample_limit = 0
    options.add_left_right_image_flips = True
    options.C = 5
    options.num_threads = 1
    options.max_runtime_seconds = 40
    while True:
        try:
            return dlib.train_simple_object_detector(images, rectangles_by_image, options)
        except RuntimeError:
            # The error does not say which box the window cannot fit. It is usually a large one.
            max_area = max(box.area() for boxes in rectangles_by_image for box in boxes)
            rectangles_by_image = [
                [box for box in boxes if box.area() < 0.9 * max_area]
                for boxes in rectangles_by_image
            ]


def _train_class_detector(records, boxes_by_image, scale_factor):
    """Train on one class. dlib has one window shape, so all boxes get the median aspect ratio."""
    all_boxes = np.vstack(boxes_by_image) * scale_factor
    widths, heights = (all_boxes[:, 2:] - all_boxes[:, :2]).T
    aspect_ratio = np.median(widths / heights)
    window_size = np.clip(
        _compute_small_object_size(all_boxes), _MIN_WINDOW_SIZE, 2 * _MIN_WINDOW_SIZE
    )
    images = []
    rectangles_by_image = []
    for record, source_boxes in zip(records, boxes_by_image, strict=True):
        is_large_enough = _compute_box_sizes(source_boxes) * scale_factor > 0.9 * window_size
        boxes = source_boxes[is_large_enough] * scale_factor + _PADDING_PIXELS
        boxes = _set_aspect_ratio(boxes, aspect_ratio)
        max_earlier_iou = np.tril(box_iou_batch(boxes, boxes), -1).max(axis=1, initial=0)
        boxes = boxes[max_earlier_iou < _MAX_TRAINING_BOX_IOU]
        if len(boxes):
            images.append(_load_image(record, scale_factor))
            rectangles_by_image.append([dlib.rectangle(*map(int, box)) for box in boxes])
    return _fit_detector(images, rectangles_by_image, window_size)


def train_and_detect(train_records, test_records, class_count):
    """Train and detect, with the same records and result as `fine_tuning.train_and_detect`.

    The result also has "ms", the milliseconds per test image.
    """
    boxes_by_class = [
        _select_class_boxes(train_records, class_id) for class_id in range(class_count)
    ]
    min_object_size = min(_compute_small_object_size(np.vstack(boxes)) for boxes in boxes_by_class)
    scale_factor = min(_MIN_WINDOW_SIZE / min_object_size, _MAX_SCALE_FACTOR)
    detectors = [
        _train_class_detector(train_records, boxes, scale_factor) for boxes in boxes_by_class
    ]

    detection_seconds = 0.0
    detections = []
    for record in test_records:
        image = _load_image(record, scale_factor)
        start_time = time.process_time()
        rectangles, scores, class_ids = dlib.simple_object_detector.run_multiple(
            detectors, image, 0, _SCORE_THRESHOLD_OFFSET
        )
        detection_seconds += time.process_time() - start_time
        corners = [(box.left(), box.top(), box.right(), box.bottom()) for box in rectangles]
        boxes = (np.reshape(corners, (-1, 4)) - _PADDING_PIXELS) / scale_factor
        detections.append(np.column_stack([boxes, scores, class_ids]).tolist())
    return {"detections": detections, "ms": 1000 * detection_seconds / len(test_records)}
