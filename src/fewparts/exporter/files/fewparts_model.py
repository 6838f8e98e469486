"""An exported fewparts model. It needs NumPy, and libfewparts.so in the same directory."""

import ctypes
import os
import threading
from ctypes import c_char_p, c_double, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np

# These mirror fewparts.h.
_BOX_DTYPE = np.dtype([("xyxy", np.float32, 4), ("confidence", np.float32), ("class_id", np.int32)])
_SCALE_MODES = ("auto", "fit", "native")
_FORMAT_GRAY = 0
_FORMAT_RGB = 1
_FORMAT_BGR = 2
_SMALL_WORKSPACE = -2


class Detections(NamedTuple):
    """The boxes in one image, in order of descending confidence.

    Attributes:
        xyxy: float32 (n, 4), in pixels.
        confidence: float32 (n,).
        class_id: int32 (n,), indices into `Model.classes`.
        class_name: The name of each box's class.
    """

    xyxy: np.ndarray
    confidence: np.ndarray
    class_id: np.ndarray
    class_name: list[str]


class Model:
    """The model whose libfewparts.so is in `folder`. Threads may share one instance.

    Images are uint8 arrays of shape (height, width) or (height, width, 3).

    Attributes:
        classes: The class names.
        detects: True for a detector, and False for a classifier.
        threshold: The default `min_confidence` of `detect`.
    """

    def __init__(self, folder: str | os.PathLike[str] = Path(__file__).parent) -> None:
        library = ctypes.CDLL(str(Path(folder, "libfewparts.so").absolute()))
        library.fewparts_run.argtypes = (
            c_void_p,  # pixels
            c_int,  # width
            c_int,  # height
            c_size_t,  # stride
            c_int,  # format
            c_int,  # scale
            c_double,  # min_confidence
            c_void_p,  # workspace
            c_size_t,  # workspace_size
            c_void_p,  # boxes
        )
        library.fewparts_workspace_size.restype = c_size_t
        library.fewparts_threshold.restype = c_double
        library.fewparts_class_name.restype = c_char_p
        library.fewparts_error.restype = c_char_p
        class_ids = range(library.fewparts_class_count())
        self.classes = tuple(library.fewparts_class_name(index).decode() for index in class_ids)
        self.detects = bool(library.fewparts_detects())
        self.threshold: float = library.fewparts_threshold()
        self._library = library
        self._thread_state = threading.local()

    def detect(
        self,
        image: np.ndarray,
        min_confidence: float | None = None,
        *,
        scale: str = "auto",
        bgr: bool = False,
    ) -> Detections:
        """Detect the objects in `image`.

        Args:
            image: A grayscale or color image.
            min_confidence: The lowest confidence to report. By default, `self.threshold`.
            scale: "fit" resizes the image to the size of the training images, "native" leaves it
                unchanged, and "auto" tries both.
            bgr: Whether the channels are in BGR order, as in OpenCV, rather than RGB.
        """
        if not self.detects:
            raise ValueError("this model is a classifier; call classify instead of detect")
        if scale not in _SCALE_MODES:
            raise ValueError(f"scale must be one of {', '.join(_SCALE_MODES)}, got {scale!r}")
        if min_confidence is None:
            min_confidence = self.threshold
        boxes = self._run_model(image, min_confidence, scale, bgr)
        class_names = [self.classes[class_id] for class_id in boxes["class_id"]]
        return Detections(boxes["xyxy"], boxes["confidence"], boxes["class_id"], class_names)

    def classify(
        self, crop: np.ndarray, min_confidence: float = 0, *, bgr: bool = False
    ) -> tuple[str, float]:
        """Return the class name of `crop` and its confidence.

        The name is "" if the crop resembles no class or its confidence is below `min_confidence`.
        """
        if self.detects:
            raise ValueError("this model is a detector; call detect instead of classify")
        (box,) = self._run_model(crop, min_confidence, "auto", bgr)
        class_name = self.classes[box["class_id"]] if box["class_id"] >= 0 else ""
        return class_name, float(box["confidence"])

    def _run_model(
        self, image: np.ndarray, min_confidence: float, scale: str, bgr: bool
    ) -> np.ndarray:
        """Return the boxes as `_BOX_DTYPE` records."""
        image = np.ascontiguousarray(image)
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            raise ValueError(
                "image must be uint8 with shape (height, width) or (height, width, 3), "
                f"got {image.dtype} {image.shape}"
            )
        height, width = image.shape[:2]
        color_format = _FORMAT_BGR if bgr else _FORMAT_RGB
        boxes_pointer = c_void_p()
        workspace_size = self._library.fewparts_workspace_size(width, height)
        count = _SMALL_WORKSPACE
        while count == _SMALL_WORKSPACE:
            workspace = self._get_workspace(workspace_size)
            count = self._library.fewparts_run(
                image.ctypes.data,
                width,
                height,
                image[:1].nbytes,
                _FORMAT_GRAY if image.ndim == 2 else color_format,
                _SCALE_MODES.index(scale),
                min_confidence,
                workspace.ctypes.data,
                len(workspace),
                ctypes.byref(boxes_pointer),
            )
            workspace_size = 2 * len(workspace)
        if count < 0:
            raise ValueError(self._library.fewparts_error(count).decode())
        offset = (boxes_pointer.value or 0) - workspace.ctypes.data
        return np.frombuffer(workspace, _BOX_DTYPE, count, offset).copy()

    def _get_workspace(self, size: int) -> np.ndarray:
        """Return this thread's workspace, enlarged if needed to more than `size` bytes."""
        if len(getattr(self._thread_state, "workspace", ())) <= size:
            self._thread_state.workspace = np.empty(size + 1, np.uint8)
        return self._thread_state.workspace
