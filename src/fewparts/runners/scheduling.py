"""Distribute detection over many sources: in sequence, on a thread pool or on a Dask cluster.

The unit of parallel work and of caching is the detections of one file. Tracking and counting are
cheap, and run afterwards in order. So tracks continue across files, and moving a counting line
needs no new detection.
"""

import contextlib
import functools
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain, groupby
from typing import overload

from fewparts.errors import Cancelled, InputError
from fewparts.runners.frame_inference import DescriptionJob, DetectionJob
from fewparts.runners.image_quality import StillImageJob
from fewparts.utils.parallel import parallel_map, resolve_thread_count
from fewparts.utils.text import format_count
from fewparts.utils.warning_log import WarningLog, logger
from fewparts.video.records import DescribedFrame, DetectedFrame, Source
from fewparts.video.sources import FileSource, bind_defaults, is_single_image
lazy from fewparts.runners.cluster import ClusterConnection, connect_to_cluster
lazy from fewparts.runners.result_cache import (
    compute_cache_keys,
    deserialize_result,
    open_result_cache,
    serialize_result,
)

# Larger tasks amortize the cost of sending one to a worker, but balance the load less evenly.
_MAX_IMAGES_PER_TASK = 32
_MIN_TASKS_PER_SLOT = 4

type _FileResult = bytes | InputError  # From `serialize_result`, or why the file is unreadable.


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """Where and how a job runs. None of these settings changes the detections.

    Attributes:
        thread_count: The number of local threads; None for all cores.
        cluster_address: The address of a Dask scheduler; None to run locally.
        use_cache: Whether to reuse earlier runs' results. New results are stored either way.
        keep_pixels: Whether frames must hold their pixels. Sources then run in sequence.
    """

    thread_count: int | None = None
    cluster_address: str | None = None
    use_cache: bool = True
    keep_pixels: bool = False


@overload
def detect_sources(
    job: DescriptionJob | StillImageJob,
    sources: Sequence[Source],
    warning_log: WarningLog,
    options: ExecutionOptions,
) -> Iterator[tuple[Source, Iterator[DescribedFrame]]]: ...


@overload
def detect_sources(
    job: DetectionJob, sources: Sequence[Source], warning_log: WarningLog, options: ExecutionOptions
) -> Iterator[tuple[Source, Iterator[DetectedFrame]]]: ...


def detect_sources(
    job: DetectionJob, sources: Sequence[Source], warning_log: WarningLog, options: ExecutionOptions
) -> Iterator[tuple[Source, Iterator[DetectedFrame]]]:
    """Yield each source, in order, with an iterator over its processed frames.

    Exhaust each iterator before taking the next. If there are several sources, an unreadable one is
    logged as skipped; a single one raises `InputError`.
    """
    thread_count = resolve_thread_count(options.thread_count)
    bound_sources = [bind_defaults(source, job.model.read_options) for source in sources]
    files = [source for source in bound_sources if isinstance(source, FileSource)]
    is_cacheable = len(files) == len(sources) and not options.keep_pixels
    if options.cluster_address and not is_cacheable:
        raise InputError(
            "a cluster takes video and image files, and cannot draw video; leave it out"
        )
    if job.roi and len(files) > 1 and not all(map(is_single_image, files)):
        job = replace(job, roi_reference_shape=_read_first_frame_shape(files))

    if options.cluster_address or (is_cacheable and len(files) > 1):
        results = _iter_file_results(job, files, thread_count, options)
        frame_iterators = (
            _iter_result_frames(file, result, job.model.classes, warning_log)
            for file, result in zip(files, results, strict=True)
        )
    else:
        frame_iterators = (
            job.process_source(source, warning_log, thread_count) for source in bound_sources
        )
    for source, frames in zip(sources, frame_iterators, strict=True):
        yield source, frames if len(sources) == 1 else skip_on_error(frames, warning_log)


def _read_first_frame_shape(files: Sequence[FileSource]) -> tuple[int, int] | None:
    """Return the (height, width) of the first readable frame, if there is one."""
    for file in files:
        with contextlib.suppress(InputError):
            for frame in file.read_frames(WarningLog(quiet=True), thread_count=1):
                height, width = frame.read_pixels().shape[:2]
                return height, width
    return None


def skip_on_error[Frame](frames: Iterator[Frame], warning_log: WarningLog) -> Iterator[Frame]:
    """Yield `frames`, logging an `InputError` as a skipped input instead of raising it."""
    try:
        yield from frames
    except InputError as error:
        warning_log.log_skipped_input(error)


def _iter_result_frames(
    file: FileSource, result: _FileResult, classes: tuple[str, ...], warning_log: WarningLog
) -> Iterator[DetectedFrame]:
    if isinstance(result, InputError):
        raise result
    yield from deserialize_result(file, result, classes, warning_log)


def _iter_file_results(
    job: DetectionJob, files: Sequence[FileSource], thread_count: int, options: ExecutionOptions
) -> Iterator[_FileResult]:
    """Yield each file's result in order, from the cache or else computed and then cached."""
    keys = compute_cache_keys(job, files)
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(contextlib.closing(open_result_cache()))
        cluster = None
        if options.cluster_address is not None:
            cluster = stack.enter_context(connect_to_cluster(options.cluster_address))
        cache_hits = [options.use_cache and cache.contains(key) for key in keys]
        if any(cache_hits):
            logger.info(
                "Reusing the results of %s; --fresh repeats them.",
                format_count(sum(cache_hits), "file"),
            )

        uncached_files = [
            file for file, is_hit in zip(files, cache_hits, strict=True) if not is_hit
        ]
        if cluster is None:
            task_results = _run_locally(job, uncached_files, thread_count)
        else:
            task_results = _run_on_cluster(job, uncached_files, cluster)
        stack.callback(task_results.close)
        new_results = chain.from_iterable(task_results)

        for file, key, is_hit in zip(files, keys, cache_hits, strict=True):
            if is_hit:  # Another process may have evicted the entry since it was checked.
                yield cache.get(key) or _process_file(job, file, thread_count)
            else:
                result = next(new_results)
                if isinstance(result, bytes):
                    cache.put(key, result)
                yield result


def _run_locally(
    job: DetectionJob, files: Sequence[FileSource], thread_count: int
) -> Generator[list[_FileResult]]:
    """Process `files` on a thread pool. Closing the generator cancels the running tasks."""
    tasks = _group_into_tasks(files, thread_count)
    threads_per_task = max(thread_count // max(len(tasks), 1), 1)
    cancel_event = threading.Event()
    run_task = functools.partial(
        _run_task, job, thread_count=threads_per_task, cancel_event=cancel_event
    )
    return parallel_map(run_task, tasks, thread_count, on_exit=cancel_event.set)


def _run_on_cluster(
    job: DetectionJob, files: Sequence[FileSource], cluster: ClusterConnection
) -> Generator[list[_FileResult]]:
    """Process `files` on the cluster, whose workers may have another working directory."""
    absolute_files = [replace(file, path=file.path.absolute()) for file in files]
    tasks = _group_into_tasks(absolute_files, cluster.slot_count)
    run_task = functools.partial(_run_task, job, thread_count=1)
    return parallel_map(run_task, tasks, cluster.slot_count, cluster.executor)


def _group_into_tasks(files: Sequence[FileSource], slot_count: int) -> list[tuple[FileSource, ...]]:
    """Make one task of each video, and one of each batch of consecutive images."""
    batch_size = min(len(files) // (_MIN_TASKS_PER_SLOT * slot_count) + 1, _MAX_IMAGES_PER_TASK)
    tasks: list[tuple[FileSource, ...]] = []
    for are_images, group in groupby(files, is_single_image):
        tasks += batched(group, batch_size if are_images else 1, strict=False)
    return tasks


def _run_task(
    job: DetectionJob,
    files: Iterable[FileSource],
    *,
    thread_count: int,
    cancel_event: threading.Event | None = None,
) -> list[_FileResult]:
    return [_process_file(job, file, thread_count, cancel_event) for file in files]


def _process_file(
    job: DetectionJob,
    file: FileSource,
    thread_count: int,
    cancel_event: threading.Event | None = None,
) -> _FileResult:
    """Return the file's serialized result. An error is returned, so that its task continues."""
    warning_log = WarningLog(quiet=True)
    frames = job.process_source(file, warning_log, thread_count)
    if cancel_event is not None:
        frames = _iter_until_cancelled(frames, cancel_event)
    try:
        return serialize_result(file, frames, warning_log)
    except InputError as error:
        return error


def _iter_until_cancelled(
    frames: Iterator[DetectedFrame], cancel_event: threading.Event
) -> Iterator[DetectedFrame]:
    """Yield `frames`, and raise `Cancelled` once nobody waits for the result."""
    for frame in frames:
        if cancel_event.is_set():
            raise Cancelled
        yield frame
