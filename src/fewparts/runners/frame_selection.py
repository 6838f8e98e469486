"""Select the frames of videos and images that are most worth labeling, and save them."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
lazy import tifffile

from fewparts.datasets.loading import read_labels
from fewparts.datasets.types import DetectionDataset
from fewparts.errors import InputError
from fewparts.evaluation.active_learning import (
    compute_thumbnail,
    compute_uncertainty,
    has_low_variance,
    select_farthest_points,
    select_informative_images,
)
from fewparts.images.reading import ImageLike, is_image_file, read_image, read_raw_image
from fewparts.images.references import ImageReference
from fewparts.io.discovery import filter_files
from fewparts.io.files import PathLike, iter_numbered_paths, make_output_names, write_file
from fewparts.io.outputs import check_output_directory
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.utils.parallel import parallel_map
from fewparts.utils.progress import ProgressTracker, show_progress
from fewparts.utils.warning_log import WarningLog
from fewparts.video.file_types import FileType, identify_file
from fewparts.video.sampling import (
    compute_sample_times,
    encode_frame,
    measure_video_duration,
    sample_frames,
)
from fewparts.video.source_discovery import (
    drop_derived_images,
    find_file_sources,
    partition_sources,
)
from fewparts.video.sources import FileSource, SourceOptions

_CANDIDATES_PER_SELECTION = 12  # More candidates give a better choice, but take longer to decode.
_MAX_FRAME_COUNT = 10_000


class _SamplingTask(NamedTuple):
    """An image, or a video with the `timestamps` to sample."""

    reference: ImageReference
    timestamps: Array | None


class _Candidate(NamedTuple):
    reference: ImageReference
    timestamp: float | None  # None for an image file.
    thumbnail: Array
    uncertainty: float


def pick_frames(
    videos: PathLike | Sequence[PathLike],
    folder: PathLike,
    count: int = 40,
    *,
    model: Model | None = None,
    labels: PathLike | None = None,
    threads: int | None = None,
    problems: WarningLog | None = None,
    progress: bool | None = None,
) -> list[Path]:
    """Save a diverse set of frames for labeling.

    With `model` or `labels`, the frames also differ from the images that are already in `folder` or
    in `labels`. For 16-bit video, `folder` receives 8-bit copies to label, and its subdirectory
    `16-bit` the original frames. No existing file is replaced.

    Args:
        videos: Video files, image files or directories. In a directory, the poster images of
            its videos and the frames that an earlier run extracted are ignored.
        folder: The output directory.
        count: The maximum number of frames, from 1 to 10,000.
        model: A detector. Frames on which it is uncertain are preferred.
        labels: A label file or directory, in any format that `train` reads.
        threads: The number of threads. The default is all cores.
        problems: Receives a warning for each unreadable file, which is skipped.
        progress: Whether to show a progress bar. By default, it is shown on a terminal.

    Returns:
        The paths of the saved images.

    Raises:
        InputError: If `count` is out of range, `model` is a classifier, the only input is
            unreadable, or all frames are blank.
    """
    if not 0 < count <= _MAX_FRAME_COUNT:
        raise InputError(f"count must be from 1 to {_MAX_FRAME_COUNT:,}, got {count}")
    warning_log = problems or WarningLog()
    output_directory = Path(folder)
    check_output_directory(output_directory)
    if model:
        model.require_detector()
    inputs = [videos] if isinstance(videos, str | os.PathLike) else videos
    sources = _find_input_sources(inputs, output_directory, warning_log)
    paths = list(dict.fromkeys(source.path for source in sources))

    tasks = _plan_sampling(sources, count * _CANDIDATES_PER_SELECTION, warning_log)
    candidates: list[_Candidate] = []
    with show_progress(progress) as callback:
        stage = ProgressTracker(callback).start_stage("Looking through the frames", 1, len(tasks))
        for result in parallel_map(lambda task: _read_candidates(task, model), tasks, threads):
            if not isinstance(result, InputError):
                candidates += [frame for frame in result if not has_low_variance(frame.thumbnail)]
            elif len(tasks) == len(sources) == 1:
                raise result
            else:
                warning_log.log_skipped_input(result)
            stage()
    if not candidates:
        raise InputError(f"{paths[0]}: every sampled frame is blank; pass other videos")

    thumbnails = np.array([candidate.thumbnail for candidate in candidates])
    if model or labels is not None:
        existing_thumbnails = _read_existing_thumbnails(output_directory, labels, threads)
        indices = select_informative_images(
            thumbnails, existing_thumbnails, lambda index: candidates[index].uncertainty, count
        )
    else:
        indices = select_farthest_points(thumbnails, count)
    selected = [candidates[index] for index in sorted(indices)]
    return _save_candidates(selected, paths, output_directory, model, threads)


def _find_input_sources(
    inputs: Sequence[PathLike], output_directory: Path, warning_log: WarningLog
) -> list[FileSource]:
    """Expand each directory to its files, without the images that were derived from the others."""
    sources = []
    for name in inputs:
        found = find_file_sources([name], SourceOptions(), warning_log)
        stills, recordings = partition_sources(found)
        if recordings and Path(name).is_dir():
            derived = set(stills) - set(drop_derived_images(stills, recordings))
            if output_directory.resolve() != Path(name).resolve():
                derived |= {
                    still
                    for still in stills
                    if still.path.parent.resolve() == output_directory.resolve()
                }
            found = [source for source in found if source not in derived]
        sources += found
    return list(dict.fromkeys(sources))


def _plan_sampling(
    sources: Sequence[FileSource], sample_count: int, warning_log: WarningLog
) -> list[_SamplingTask]:
    """Spread about `sample_count` samples evenly over the videos, and as many over the images."""
    images = []
    durations = {}
    for source in sources:
        try:
            if source.file_type is FileType.VIDEO:
                durations[source.reference] = measure_video_duration(source.path)
            else:
                images += source.list_images()
        except InputError as error:
            if len(sources) == 1:
                raise
            warning_log.log_skipped_input(error)
    step_seconds = sum(durations.values()) / sample_count or 1
    image_stride = max(len(images) // sample_count, 1)
    video_tasks = [
        _SamplingTask(reference, compute_sample_times(duration, step_seconds))
        for reference, duration in durations.items()
    ]
    return video_tasks + [_SamplingTask(image, None) for image in images[::image_stride]]


def _read_candidates(task: _SamplingTask, model: Model | None) -> list[_Candidate] | InputError:
    """Return the task's frames as candidates. An error is returned, so that other tasks go on."""

    def build_candidate(timestamp: float | None, image: ImageLike) -> _Candidate:
        pixels = model.read_image(image) if model else read_image(image)
        uncertainty = compute_uncertainty(model, pixels) if model else 1
        return _Candidate(task.reference, timestamp, compute_thumbnail(pixels), uncertainty)

    try:
        if task.timestamps is None:
            return [build_candidate(None, task.reference)]
        frames = sample_frames(Path(task.reference), task.timestamps, exact=False)
        return [build_candidate(timestamp, pixels) for timestamp, pixels in frames]
    except InputError as error:
        return error


def _read_existing_thumbnails(
    output_directory: Path, labels: PathLike | None, thread_count: int | None
) -> Array:
    """Return thumbnails of the images that were selected or labeled before."""
    images: list[ImageLike | None] = []
    if output_directory.is_dir():
        images += filter_files(output_directory, is_image_file, "images").paths
    if labels is not None:
        dataset = read_labels(labels)
        if isinstance(dataset, DetectionDataset):
            images += [annotated.image for annotated in dataset.frames]
        else:
            images += dataset.images
    resolved_images = [image for image in images if image is not None]
    thumbnails = parallel_map(
        lambda image: compute_thumbnail(read_image(image)), resolved_images, thread_count
    )
    return np.array(list(thumbnails))


def _save_candidates(
    candidates: Sequence[_Candidate],
    input_paths: Sequence[Path],
    output_directory: Path,
    model: Model | None,
    thread_count: int | None,
) -> list[Path]:
    """Save `candidates`, under names that distinguish all `input_paths`, and return the files."""
    stems = {
        path: "-".join(name.parts)
        for path, name in zip(input_paths, make_output_names(input_paths), strict=True)
    }
    timestamps_by_input: dict[ImageReference, list[float]] = {}
    for candidate in candidates:
        timestamps = timestamps_by_input.setdefault(candidate.reference, [])
        if candidate.timestamp is not None:
            timestamps.append(candidate.timestamp)

    def save_input(reference: ImageReference) -> list[Path]:
        path = Path(reference)
        if timestamps := timestamps_by_input[reference]:
            return [
                _save_frame(*encode_frame(stems[path], timestamp, pixels), pixels, output_directory)
                for timestamp, pixels in sample_frames(path, timestamps, exact=True)
            ]
        if identify_file(path).file_type is FileType.IMAGE:
            copy_path = output_directory / f"{stems[path]}{path.suffix}"
            return [_write_without_replacing(copy_path, path.read_bytes())]
        return [_save_part_of_file(reference, stems[path], output_directory, model)]

    saved_per_input = parallel_map(save_input, timestamps_by_input, thread_count)
    return [path for saved_paths in saved_per_input for path in saved_paths]


def _save_part_of_file(
    reference: ImageReference, stem: str, output_directory: Path, model: Model | None
) -> Path:
    """Save one series or time point of an image file, in the channel that `model` reads."""
    if reference.series_index is not None:
        stem += f"-series{reference.series_index + 1}"
    if reference.frame_index is not None:
        stem += f"-frame{reference.frame_index + 1:06}"
    pixels = read_raw_image(reference, model.read_options) if model else read_raw_image(reference)
    buffer = io.BytesIO()
    Image.fromarray(model.read_image(pixels) if model else read_image(pixels)).save(buffer, "PNG")
    return _save_frame(f"{stem}.png", buffer.getvalue(), pixels, output_directory)


def _save_frame(name: str, content: bytes, pixels: Array, output_directory: Path) -> Path:
    """Save the 8-bit file `content` and return its path; also save wider original `pixels`."""
    saved_path = _write_without_replacing(output_directory / name, content)
    if pixels.dtype != np.uint8:
        buffer = io.BytesIO()
        tifffile.imwrite(buffer, pixels)
        original_path = output_directory / "16-bit" / f"{saved_path.stem}.tif"
        _write_without_replacing(original_path, buffer.getvalue())
    return saved_path


def _write_without_replacing(path: Path, content: bytes) -> Path:
    """Write `content` to `path`, or to a numbered variant if `path` has other content.

    An existing image may already have labels, so it must not change. Returns the path used.
    """
    path = next(
        candidate
        for candidate in iter_numbered_paths(path)
        if not candidate.exists() or candidate.read_bytes() == content
    )
    if not path.exists():
        write_file(path, content)
    return path
