"""Run `detect` or `classify` over many files, and write the results.

An unreadable file is logged and skipped, and the results of the others are kept.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain, islice
from pathlib import Path

from fewparts.datasets import writers
from fewparts.errors import InputError, check_choice
from fewparts.images.drawing import Canvas
from fewparts.images.references import ImageReference
from fewparts.inference.scale_selection import NATIVE_SCALING
from fewparts.io.files import PathLike, is_pipe_or_device, make_output_names
from fewparts.io.outputs import (
    RENDERED_OUTPUT,
    check_output_directory,
    check_outputs,
    get_label_output_type,
    open_label_output,
)
from fewparts.io.tables import write_csv
from fewparts.model import Model, check_min_confidence
from fewparts.runners.frame_inference import DetectionJob
from fewparts.runners.scheduling import ExecutionOptions, detect_sources
from fewparts.utils.parallel import parallel_map
from fewparts.utils.text import format_count, format_truncated_list
from fewparts.utils.warning_log import NO_INPUT_READ_MESSAGE, WarningLog, logger
from fewparts.video.file_types import FileType
from fewparts.video.records import DetectedFrame, Moment, Source
from fewparts.video.source_discovery import (
    find_file_sources,
    find_sources,
    list_source_files,
    partition_sources,
)
from fewparts.video.sources import FileSource, SourceOptions, is_single_image
lazy from fewparts.analytics.overlay import open_overlay_writer

_CROPS_PER_TASK = 32  # Larger tasks have less scheduling overhead, but balance the load less well.
_FORMATS_BY_SUFFIX = {".csv": "csv", ".json": "coco"}
_MAX_REPORTED_SCALINGS = 3


def detect_files(
    job: DetectionJob,
    inputs: Sequence[PathLike],
    output_path: Path | None = None,
    *,
    label_format: str | None = None,
    drawing_directory: Path | None = None,
    protected_paths: Sequence[Path] = (),
    threads: int | None = None,
    cluster: str | None = None,
    fresh: bool = False,
    source_options: SourceOptions,
    overwrite: bool = False,
) -> WarningLog:
    """Detect the objects in images, videos or streams, and write them as labels.

    Args:
        job: The model and its settings.
        inputs: Files, directories, URLs or webcam numbers.
        output_path: The label file, or the directory for a format with one file per image. None
            means standard output.
        label_format: One of `OUTPUT_FORMATS`. By default, the suffix of `output_path` decides.
        drawing_directory: Receives a copy of each input with its boxes drawn.
        protected_paths: Files besides the inputs that no output may replace.
        threads: The number of threads; None for all cores.
        cluster: The address of a Dask scheduler.
        fresh: Whether to ignore cached detections.
        source_options: How the inputs are read.
        overwrite: Whether to replace files that are not unmodified outputs of `detect`.

    Returns:
        The warnings, including one per skipped input.
    """
    warning_log = WarningLog()
    job = replace(job, max_seconds=source_options.seconds)
    sources = find_sources(inputs, source_options, warning_log)
    has_video = any(not _is_unsupported(source) for source in partition_sources(sources)[1])
    label_format = _resolve_label_format(label_format, output_path, has_video=has_video)
    # For a format with one file per image, `output_path` is a directory.
    is_per_image = label_format in writers.PER_IMAGE_SUFFIXES
    label_directory = output_path if is_per_image else None
    label_path = None if is_per_image else output_path
    output_names = _assign_output_names(sources)
    drawing_paths = {}
    if drawing_directory:
        drawing_paths = {
            source: drawing_directory / f"{name}{_get_drawing_suffix(source)}"
            for source, name in output_names.items()
        }

    check_output_directory(drawing_directory)
    check_output_directory(label_directory)
    outputs = [(label_path, get_label_output_type("detect"))]
    outputs += [(path, RENDERED_OUTPUT) for path in drawing_paths.values()]
    check_outputs(outputs, [*list_source_files(sources), *protected_paths], overwrite)

    options = ExecutionOptions(
        thread_count=threads,
        cluster_address=cluster,
        use_cache=not fresh,
        keep_pixels=bool(drawing_directory) and has_video,
    )
    scaling_counts = Counter[tuple[float, float]]()

    def iter_results() -> Iterator[writers.ImageResult]:
        training_shape = job.model.training_image_shape
        for source, frames in detect_sources(job, sources, warning_log, options):
            if source in drawing_paths:
                frames = _draw_frames(source, frames, drawing_paths[source])
            is_video = not is_single_image(source)
            for frame_number, frame in enumerate(frames, 1):
                if training_shape and frame.detections.shape != training_shape:
                    scaling_counts[frame.detections.scaling] += 1
                yield writers.ImageResult(
                    source=source.name,
                    output_name=output_names[source],
                    detections=frame.detections,
                    frame_number=frame_number if is_video else None,
                    timestamp=frame.timestamp if is_video else None,
                )
        if warning_log.skipped_count == len(sources):
            raise InputError(NO_INPUT_READ_MESSAGE)

    results = iter_results()
    classes = job.model.classes
    if label_directory is not None:
        kept_paths = writers.write_per_image_labels(
            results, label_format, label_directory, classes, overwrite
        )
        if kept_paths:
            logger.warning(
                "Kept %s that may hold corrections: %s. --overwrite replaces them.",
                format_count(len(kept_paths), "earlier label file"),
                format_truncated_list(kept_paths),
            )
    else:
        # Ctrl-C is the normal end of a live run, so the results until then are kept.
        is_live = any(source.is_live for source in sources)
        if is_live:
            results = _iter_until_interrupted(results)
        with open_label_output("detect", label_path, overwrite) as file:
            if label_format == "csv":
                with (
                    contextlib.suppress(KeyboardInterrupt) if is_live else contextlib.nullcontext()
                ):
                    writers.write_csv(results, file, has_video)
            else:
                root_directory = _find_common_directory(inputs)
                writers.write_coco(results, file, classes, root_directory, label_path)
    _log_scalings(scaling_counts)
    return warning_log


def _is_unsupported(source: Source) -> bool:
    return isinstance(source, FileSource) and source.file_type is FileType.UNSUPPORTED


def _resolve_label_format(
    label_format: str | None, output_path: Path | None, *, has_video: bool
) -> str:
    """Return `label_format`, or else the format of the output's suffix, and check that it fits."""
    suffix = output_path.suffix.lower() if output_path else ""
    if (
        label_format is None
        and output_path
        and suffix not in _FORMATS_BY_SUFFIX
        and not is_pipe_or_device(output_path)
    ):
        raise InputError(f"{output_path}: name it .csv or .json (COCO), or give --format")
    label_format = label_format or _FORMATS_BY_SUFFIX.get(suffix, "csv")
    check_choice("format", label_format, writers.OUTPUT_FORMATS)
    if label_format in writers.PER_IMAGE_SUFFIXES and (has_video or not output_path):
        raise InputError(
            f"--format {label_format} writes a file for each image; pass only images, and a "
            "directory with -o"
        )
    return label_format


def _assign_output_names(sources: Sequence[Source]) -> dict[Source, Path]:
    """Give each source a distinct relative path, without suffix, for its output files."""
    paths = [
        source.path if isinstance(source, FileSource) else Path(f"stream-{number}")
        for number, source in enumerate(sources, 1)
    ]
    return dict(zip(sources, make_output_names(paths), strict=True))


def _get_drawing_suffix(source: Source) -> str:
    if not is_single_image(source):
        return ".mp4"
    return ".png" if Path(source.name).suffix.lower() == ".png" else ".jpg"


def _find_common_directory(inputs: Sequence[PathLike]) -> Path:
    """Return the deepest directory that contains all local inputs, or else the working one."""
    paths = [Path(os.path.normpath(Path(name).absolute())) for name in inputs]
    directories = [path if path.is_dir() else path.parent for path in paths if path.exists()]
    return Path(os.path.commonpath(directories)) if directories else Path.cwd()


def _iter_until_interrupted[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, treating a `KeyboardInterrupt` while waiting for one as their end."""
    with contextlib.suppress(KeyboardInterrupt):
        yield from items


def _draw_frames(
    source: Source, frames: Iterator[DetectedFrame], path: Path
) -> Iterator[DetectedFrame]:
    """Yield `frames`, and save them with their boxes as an image or video at `path`."""
    if is_single_image(source):
        for frame in frames:
            Canvas(frame.read_pixels()).draw_detections(frame.detections).save(path)
            yield frame
        return
    first_frames = list(islice(frames, 1))
    if not first_frames:  # The source was skipped, so no video is created.
        return
    with open_overlay_writer(path) as write_frame:
        previous_timestamp = None
        for frame_number, frame in enumerate(chain(first_frames, frames), 1):
            duration = frame.duration
            if previous_timestamp is not None:
                duration = frame.timestamp - previous_timestamp
            previous_timestamp = frame.timestamp
            write_frame(
                Moment(
                    frame=frame_number,
                    seconds=frame.timestamp,
                    time=None,
                    source=source.name,
                    found=frame.detections,
                    duration=duration,
                    is_contiguous=True,
                    read_pixels=frame.read_pixels,
                )
            )
            yield frame


def _log_scalings(scaling_counts: Counter[tuple[float, float]]) -> None:
    """Log the most common scalings of the images whose size differs from the training images'."""
    for (scale_x, scale_y), image_count in scaling_counts.most_common(_MAX_REPORTED_SCALINGS):
        if (scale_x, scale_y) == NATIVE_SCALING:
            description = "at their own size"
        else:
            description = f"resized by {scale_x:.2f} × {scale_y:.2f}"
        logger.info(
            "Images of another size than in training, scanned %s: %d. --scale overrides that.",
            description,
            image_count,
        )


def classify_files(
    model: Model,
    inputs: Sequence[PathLike],
    output_path: Path | None = None,
    *,
    protected_paths: Sequence[Path] = (),
    threads: int | None = None,
    min_confidence: float | None = None,
    channel: int | str | None = None,
    overwrite: bool = False,
) -> WarningLog:
    """Classify images, and write a CSV row with the class and confidence of each.

    Args:
        model: A classifier or a detector.
        inputs: Image files or directories. Each series and time point of a file gets a row.
        output_path: The CSV file. None means standard output.
        protected_paths: Files besides the inputs that the output may not replace.
        threads: The number of threads; None for all cores.
        min_confidence: Below this confidence, the class is left empty.
        channel: Read only this channel of each image: its name, or its number from 1. The default
            is `model.channel`.
        overwrite: Whether to replace a file that is not an unmodified output of `classify`.

    Returns:
        The warnings, including one per skipped image.
    """
    warning_log = WarningLog()
    sources = find_file_sources(inputs, SourceOptions(channel=channel), warning_log)
    outputs = [(output_path, get_label_output_type("classify"))]
    check_outputs(outputs, [*list_source_files(sources), *protected_paths], overwrite)
    if min_confidence is not None:  # Otherwise, it would be reported as a fault of every file.
        check_min_confidence(min_confidence)

    def classify_image(name: str, image: ImageReference) -> list[object]:
        class_names, confidences, _ = model.answers([image], min_confidence, threads=1)
        return [name, class_names[0], round(float(confidences[0]), 4)]

    def classify_source(source: FileSource) -> list[list[object]] | InputError:
        try:
            if is_single_image(source):
                return [classify_image(source.name, source.reference)]
            return [
                classify_image(f"{source.name} {frame_number}", image)
                for frame_number, image in enumerate(source.list_images(), 1)
            ]
        except InputError as error:
            return error

    def classify_batch(batch: Sequence[FileSource]) -> list[list[list[object]] | InputError]:
        return [classify_source(source) for source in batch]

    def iter_rows() -> Iterator[list[object]]:
        batches = batched(sources, _CROPS_PER_TASK, strict=False)
        for result in chain.from_iterable(parallel_map(classify_batch, batches, threads)):
            if not isinstance(result, InputError):
                yield from result
            elif len(sources) == 1:
                raise result
            else:
                warning_log.log_skipped_input(result)
        if warning_log.skipped_count == len(sources):
            raise InputError(NO_INPUT_READ_MESSAGE)

    with open_label_output("classify", output_path, overwrite) as file:
        write_csv(file, ["image", "class", "confidence"], iter_rows())
    return warning_log
