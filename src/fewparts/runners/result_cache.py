"""Serialize the detections of a file, and keep them on disk for later runs.

The same bytes carry a result from a cluster's worker. They need no format version, because the
cache key includes a hash of fewparts' source code.
"""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
lazy import importlib.metadata

import numpy as np
import safetensors.numpy
lazy import platformdirs

from fewparts.detections import Detections
from fewparts.kernels.source_hash import hash_package_source
from fewparts.runners.frame_inference import DetectionJob
from fewparts.serialization.model_file import compute_model_hash
from fewparts.utils.warning_log import WarningLog
from fewparts.video.records import (
    DescribedFrame,
    DetectedFrame,
    FrameChange,
    FrameLocator,
    FrameQuality,
)
from fewparts.video.sources import FileSource
lazy from fewparts.tracking.appearance import DESCRIPTOR_LENGTH
lazy from fewparts.utils.key_value_cache import KeyValueCache

_DATABASE_NAME = "finished"
_RETENTION_DAYS = 30
# Another version of these may decode a file to other pixels or timestamps.
_DECODER_PACKAGES = ("av", "imagecodecs", "pillow", "tifffile")

_FRAME_DTYPE = np.dtype(
    [
        ("timestamp", "<f8"),
        ("duration", "<f8"),
        ("scaling", "<f8", 2),
        ("image_shape", "<i4", 2),
        ("box_count", "<i4"),
        ("has_assumed_rate", "?"),
        ("locator", "<i8", len(FrameLocator._fields)),
    ]
)
_BOX_DTYPE = np.dtype([("xyxy", "<f4", 4), ("confidence", "<f4"), ("class_id", "<i4")])
_QUALITY_DTYPE = np.dtype([("change", "u1"), ("is_blank", "?"), ("is_unfamiliar", "?")])


def open_result_cache() -> KeyValueCache:
    """Open the database in the user's cache directory. If that fails, the cache stays empty."""
    return KeyValueCache(platformdirs.user_cache_path, _DATABASE_NAME, _RETENTION_DAYS)


def compute_cache_keys(job: DetectionJob, files: Iterable[FileSource]) -> list[bytes | None]:
    """Return each file's key, or None for a file that cannot be accessed.

    A key changes with the file, its read options, the job, the decoders' versions and fewparts'
    source code. It is a hash, so the cache reveals no path.
    """
    job_description = repr(
        (hash_package_source(), _get_decoder_versions(), compute_model_hash(job.model), job)
    )
    return [_compute_file_key(file, job_description) for file in files]


@functools.cache
def _get_decoder_versions() -> dict[str, str]:
    versions = {}
    for name in _DECODER_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def _compute_file_key(file: FileSource, job_description: str) -> bytes | None:
    try:
        status = file.path.stat()
    except OSError:
        return None
    components = (
        # The `repr` shows every field. `seconds` limits only live streams.
        replace(file, path=file.path.resolve(), options=replace(file.options, seconds=None)),
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
        job_description,
    )
    return hashlib.sha256(ascii(components).encode()).digest()


def serialize_result(
    file: FileSource, frames: Iterable[DetectedFrame], warning_log: WarningLog
) -> bytes:
    """Consume the `frames` of `file`, and encode them with the warnings that reading them logged.

    The result contains neither pixels nor the file's name.
    """
    frame_table = bytearray()
    box_table = bytearray()
    quality_table = bytearray()  # This table and the next stay empty without `DescribedFrame`s.
    descriptor_table = bytearray()
    for frame in frames:
        frame_table += _encode_frame_row(frame)
        box_table += _encode_box_rows(frame.detections)
        if isinstance(frame, DescribedFrame):
            quality_table += _encode_quality_row(frame.quality)
            descriptor_table += frame.color_descriptors.tobytes()
    # Each warning is split at the file's name, which a later run may spell differently.
    warnings = [line.split(f"{file.name}: ") for line in warning_log.lines]
    return safetensors.numpy.save(
        {
            "frames": np.frombuffer(frame_table, np.uint8),
            "boxes": np.frombuffer(box_table, np.uint8),
            "qualities": np.frombuffer(quality_table, np.uint8),
            "color_descriptors": np.frombuffer(descriptor_table, np.uint8),
            "warnings": np.frombuffer(json.dumps(warnings).encode(), np.uint8),
        }
    )


def _encode_frame_row(frame: DetectedFrame) -> bytes:
    row = np.empty((), _FRAME_DTYPE)
    row["timestamp"] = frame.timestamp
    row["duration"] = frame.duration
    row["scaling"] = frame.detections.scaling
    row["image_shape"] = frame.detections.shape
    row["box_count"] = len(frame.detections)
    row["has_assumed_rate"] = frame.has_assumed_rate
    row["locator"] = frame.locator
    return row.tobytes()


def _encode_box_rows(detections: Detections) -> bytes:
    rows = np.empty(len(detections), _BOX_DTYPE)
    rows["xyxy"] = detections.xyxy
    rows["confidence"] = detections.confidence
    rows["class_id"] = detections.class_id
    return rows.tobytes()


def _encode_quality_row(quality: FrameQuality) -> bytes:
    row = np.empty((), _QUALITY_DTYPE)
    row["change"] = quality.change
    row["is_blank"] = quality.is_blank
    row["is_unfamiliar"] = quality.is_unfamiliar
    return row.tobytes()


def deserialize_result(
    file: FileSource, result: bytes, classes: tuple[str, ...], warning_log: WarningLog
) -> Iterator[DetectedFrame]:
    """Yield the frames that `serialize_result` encoded, and then log their warnings again.

    Frames have the type that they were encoded with. Their `read_pixels` decodes `file` again.
    """
    tables = safetensors.numpy.load(result)
    box_rows = tables["boxes"].view(_BOX_DTYPE)
    quality_rows = tables["qualities"].view(_QUALITY_DTYPE)
    box_offset = 0
    for frame_index, row in enumerate(tables["frames"].view(_FRAME_DTYPE)):
        box_slice = slice(box_offset, box_offset + int(row["box_count"]))
        box_offset = box_slice.stop
        boxes = box_rows[box_slice]
        detections = Detections(
            xyxy=boxes["xyxy"].copy(),
            confidence=boxes["confidence"].copy(),
            class_id=boxes["class_id"].astype(np.int64),
            classes=classes,
            shape=tuple(row["image_shape"].tolist()),
            scaling=tuple(row["scaling"].tolist()),
        )
        timestamp = float(row["timestamp"])
        duration = float(row["duration"])
        locator = FrameLocator(*row["locator"].tolist())
        read_pixels = functools.partial(file.read_pixels_at, timestamp, locator)
        has_assumed_rate = bool(row["has_assumed_rate"])
        if len(quality_rows):
            descriptors = tables["color_descriptors"].reshape(-1, DESCRIPTOR_LENGTH)
            yield DescribedFrame(
                timestamp=timestamp,
                duration=duration,
                read_pixels=read_pixels,
                has_assumed_rate=has_assumed_rate,
                locator=locator,
                detections=detections,
                color_descriptors=descriptors[box_slice],
                quality=_decode_quality_row(quality_rows[frame_index]),
            )
        else:
            yield DetectedFrame(
                timestamp=timestamp,
                duration=duration,
                read_pixels=read_pixels,
                has_assumed_rate=has_assumed_rate,
                locator=locator,
                detections=detections,
            )
    for warning_parts in json.loads(tables["warnings"].tobytes()):
        warning_log.log_warning(f"{file.name}: ".join(warning_parts))


def _decode_quality_row(row: np.void) -> FrameQuality:
    return FrameQuality(
        change=FrameChange(int(row["change"])),
        is_blank=bool(row["is_blank"]),
        is_unfamiliar=bool(row["is_unfamiliar"]),
    )
