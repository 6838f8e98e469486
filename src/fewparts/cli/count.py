"""The `count` command, which has two modes: tracking in video, and counting in still images."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

import fewparts
from fewparts.cli.interrupts import catch_interrupt, report_video_status
from fewparts.cli.options import (
    ChannelOption,
    ClusterOption,
    DetectionOptions,
    DurationOption,
    FpsOption,
    FreshOption,
    GroundOption,
    IntervalOption,
    JsonOption,
    LinesOption,
    MinConfidenceOption,
    ModelArgument,
    OverlayOption,
    OverwriteOption,
    RoiOption,
    ScaleOption,
    SceneOption,
    StartOption,
    ThreadsOption,
    TimezoneOption,
    ZonesOption,
    make_output_option,
    parse_duration,
)
from fewparts.cli.printing import (
    exit_if_inputs_skipped,
    print_json,
    print_stderr,
    print_stdout,
    redirect_summary,
    uses_standard_output,
)
from fewparts.cli.summaries import print_counting_summary, print_crossing
from fewparts.errors import InputError
from fewparts.io.files import WriteError, write_file
from fewparts.io.outputs import RENDERED_OUTPUT, REPORT_OUTPUT, check_outputs, get_label_output_type
from fewparts.utils.text import format_count, format_truncated_list
from fewparts.utils.warning_log import WarningLog
lazy from fewparts.analytics.log_formats import LogType
lazy from fewparts.analytics.report_samples import ReportSampler
lazy from fewparts.analytics.writers import list_log_outputs, run_counting
lazy from fewparts.reports.survey import render_survey_report
lazy from fewparts.runners.image_count_tables import parse_length, write_image_counts
lazy from fewparts.video.source_discovery import (
    drop_derived_images,
    find_sources,
    list_source_files,
    partition_sources,
)
lazy from fewparts.video.sources import FileSource, SourceOptions


@dataclass(frozen=True, kw_only=True)
class _CommonOptions:
    """The options of both modes."""

    model_path: Path
    inputs: list[str]
    output_path: Path | None
    objects_path: Path | None
    as_json: bool
    channel: int | str | None
    overwrite: bool
    detection: DetectionOptions


@dataclass(frozen=True, kw_only=True)
class _VideoOptions:
    """The options that apply only to video."""

    lines: list[str]
    zones: list[str]
    directions: list[str]
    ground_points: list[str]
    anchor: str | None
    scene_path: Path | None
    events_path: Path | None
    totals_path: Path | None
    movements_path: Path | None
    report_path: Path | None
    overlay_path: Path | None
    interval: str
    start_time: str | None
    timezone: str | None
    fps: float | None
    duration: str | None


def _make_log_option(flag: str, content: str) -> Any:
    return Option(flag, metavar="FILE", help=f"Write {content} to this .csv or .jsonl file.")


def run_count_command(
    model_path: ModelArgument,
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="The video files of one recording, a stream URL, a webcam index, or still images.",
        ),
    ],
    lines: LinesOption = None,
    zones: ZonesOption = None,
    directions: Annotated[
        list[str] | None,
        Option(
            "--direction",
            metavar="[LINE:]down=NAME",
            help="Rename a direction. The names in and out enable a net count.",
        ),
    ] = None,
    ground_points: GroundOption = None,
    anchor: Annotated[
        Literal["center", "centre", "feet"] | None,
        Option(
            "--anchor",
            case_sensitive=False,
            help="The point of a box that crosses lines and enters zones.",
        ),
    ] = None,
    scene_path: SceneOption = None,
    output_path: Annotated[
        Path | None,
        make_output_option("FILE", "Write each crossing, or each image's counts, to this file."),
    ] = None,
    events_path: Annotated[
        Path | None, _make_log_option("--events", "each crossing, entry and exit")
    ] = None,
    objects_path: Annotated[
        Path | None, _make_log_option("--objects", "a row for each object")
    ] = None,
    totals_path: Annotated[
        Path | None, _make_log_option("--totals", "each interval's totals")
    ] = None,
    movements_path: Annotated[
        Path | None, _make_log_option("--movements", "each interval's line-to-line movements")
    ] = None,
    report_path: Annotated[
        Path | None, Option("--report", metavar="PAGE.html", help="Write an HTML report.")
    ] = None,
    interval: IntervalOption = "15m",
    start_time: StartOption = None,
    timezone: TimezoneOption = None,
    pixel_size: Annotated[
        str | None,
        Option(
            "--pixel-size",
            metavar="0.65um",
            help="The physical size of a pixel, for object sizes in still images. By default, "
            "each file's own.",
        ),
    ] = None,
    as_json: JsonOption = False,
    overlay_path: OverlayOption = None,
    min_confidence: MinConfidenceOption = None,
    roi: RoiOption = None,
    scale: ScaleOption = "auto",
    fps: FpsOption = None,
    duration: DurationOption = None,
    threads: ThreadsOption = None,
    cluster: ClusterOption = None,
    fresh: FreshOption = False,
    channel: ChannelOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Count line crossings and zone visits, or objects per image.

    Images are counted one by one, without tracking, unless --line, --zone, --ground, --scene or
    --fps is given. Videos among them are tracked separately.
    """
    common_options = _CommonOptions(
        model_path=model_path,
        inputs=inputs,
        output_path=output_path,
        objects_path=objects_path,
        as_json=as_json,
        channel=channel,
        overwrite=overwrite,
        detection=DetectionOptions(
            min_confidence=min_confidence,
            roi=roi,
            scale=scale,
            threads=threads,
            cluster=cluster,
            fresh=fresh,
        ),
    )
    video_options = _VideoOptions(
        lines=lines or [],
        zones=zones or [],
        directions=directions or [],
        ground_points=ground_points or [],
        anchor=anchor,
        scene_path=scene_path,
        events_path=events_path,
        totals_path=totals_path,
        movements_path=movements_path,
        report_path=report_path,
        overlay_path=overlay_path,
        interval=interval,
        start_time=start_time,
        timezone=timezone,
        fps=fps,
        duration=duration,
    )
    model = fewparts.load(model_path)
    requires_video = lines or zones or scene_path or ground_points or fps
    discovery_log = WarningLog(quiet=True)  # For video, `Video` finds the same warnings again.
    stills, recordings = partition_sources(
        [] if requires_video else find_sources(inputs, SourceOptions(), discovery_log)
    )
    video_files = [source for source in recordings if isinstance(source, FileSource)]
    video_flag = _find_video_flag(video_options)
    if stills and video_flag and not recordings:
        raise _make_video_flag_error(video_flag)
    has_stream = len(video_files) < len(recordings)
    if drop_derived_images(stills, recordings) and not (video_flag or has_stream):
        warning_log = WarningLog()
        for line in discovery_log.lines:
            warning_log.log_warning(line)
        _count_in_images(model, stills, video_files, common_options, pixel_size, warning_log)
    elif pixel_size:
        raise InputError(
            "--pixel-size is for still images without lines or zones; for speeds, pass --ground"
        )
    else:
        _count_in_video(model, common_options, video_options)


def _count_in_video(
    model: fewparts.Model, options: _CommonOptions, video_options: _VideoOptions
) -> None:
    report_path = video_options.report_path
    overlay_path = video_options.overlay_path
    optional_log_paths = {
        LogType.CROSSINGS: options.output_path,
        LogType.EVENTS: video_options.events_path,
        LogType.OBJECTS: options.objects_path,
        LogType.TOTALS: video_options.totals_path,
        LogType.MOVEMENTS: video_options.movements_path,
    }
    log_paths = {log_type: path for log_type, path in optional_log_paths.items() if path}
    video = fewparts.Video(
        options.inputs,
        seconds=parse_duration(video_options.duration) if video_options.duration else None,
        fps=video_options.fps,
        start=video_options.start_time,
        timezone=video_options.timezone,
        channel=options.channel,
    )
    input_paths = [options.model_path, video_options.scene_path, *list_source_files(video.sources)]
    check_outputs(
        [
            *list_log_outputs(log_paths),
            (report_path, REPORT_OUTPUT),
            (overlay_path, RENDERED_OUTPUT),
        ],
        filter(None, input_paths),
        options.overwrite,
    )
    counting = fewparts.count(
        model,
        video,
        video_options.lines,
        video_options.zones,
        parse_duration(video_options.interval),
        directions=video_options.directions,
        ground=video_options.ground_points,
        anchor=video_options.anchor,
        scene=video_options.scene_path,
        images=overlay_path is not None,
        **options.detection,
    )
    report_sampler = ReportSampler(counting)
    text_outputs = [*log_paths.values(), report_path]
    is_quiet = options.as_json or options.output_path or uses_standard_output(*text_outputs)
    write_errors: list[WriteError] = []
    with catch_interrupt() as interrupt, _collect_write_error(counting, write_errors):
        run_counting(
            counting,
            log_paths=log_paths,
            overlay_path=overlay_path,
            report_sampler=report_sampler if report_path else None,
            on_crossing=None if is_quiet else print_crossing,
            is_live=video.is_live,
            overwrite=options.overwrite,
        )
    was_stopped = interrupt.is_interrupted or bool(write_errors)
    if report_path and counting.frame_count:
        report = render_survey_report(counting, report_sampler, was_stopped and not video.is_live)
        with _collect_write_error(counting, write_errors):
            write_file(report_path, report)
    summary = counting.totals() | {
        "dropped": video.dropped,
        "stopped": was_stopped,
        "problems": video.problems.lines,
    }
    with redirect_summary(*text_outputs):
        if options.as_json:
            print_json(summary)
        else:
            print_counting_summary(summary)
    if write_errors:
        if was_stopped:
            print_stderr("The count stopped early, so the totals cover only the frames so far.")
        for error in write_errors:
            print_stderr(f"fewparts: {error}")
        raise Exit(1)
    report_video_status(video, interrupt.is_interrupted)


@contextlib.contextmanager
def _collect_write_error(counting: fewparts.Counting, errors: list[WriteError]) -> Iterator[None]:
    """Append a `WriteError` in the block to `errors`, if there are totals to print before it."""
    try:
        yield
    except WriteError as error:
        if not counting.frame_count:
            raise
        errors.append(error)


def _find_video_flag(options: _VideoOptions) -> str | None:
    """Return the first option that was passed and has no meaning for still images, if any."""
    values_by_flag = {
        "--direction": options.directions,
        "--anchor": options.anchor,
        "--events": options.events_path,
        "--totals": options.totals_path,
        "--movements": options.movements_path,
        "--report": options.report_path,
        "--start": options.start_time,
        "--timezone": options.timezone,
        "--draw": options.overlay_path,
        "--duration": options.duration,
    }
    return next((flag for flag, value in values_by_flag.items() if value), None)


def _make_video_flag_error(flag: str) -> InputError:
    alternative = ". To draw boxes on each image, run detect --draw DIR" if flag == "--draw" else ""
    return InputError(
        f"{flag} does not apply to still images; if they are frames of a video, pass --fps"
        f"{alternative}"
    )


def _count_in_images(
    model: fewparts.Model,
    stills: list[FileSource],
    video_files: list[FileSource],
    options: _CommonOptions,
    pixel_size: str | None,
    warning_log: WarningLog,
) -> None:
    """Count the objects in each of `stills`, and report the totals of `video_files` apart."""
    counts_path = options.output_path
    objects_path = options.objects_path
    units_per_pixel, unit = parse_length(pixel_size) if pixel_size else (None, None)
    for path in (counts_path, objects_path):
        if path and path.suffix.lower().endswith(("json", "jsonl")):
            raise InputError(f"{path}: the results for still images are CSV; use a .csv suffix")
    if pixel_size and not objects_path:
        raise InputError("--pixel-size applies to the sizes in --objects; pass --objects FILE.csv")
    if not (counts_path or options.as_json or uses_standard_output(objects_path)):
        counts_path = Path("-")
    output_type = get_label_output_type("count")
    check_outputs(
        [(counts_path, output_type), (objects_path, output_type)],
        [options.model_path, *list_source_files([*stills, *video_files])],
        options.overwrite,
    )
    results = fewparts.count_images(
        model,
        [still.reference for still in stills],
        pixel_size=units_per_pixel,
        channel=options.channel,
        problems=warning_log,
        **options.detection,
    )
    totals = write_image_counts(
        results,
        model.classes,
        counts_path=counts_path,
        objects_path=objects_path,
        unit=unit,
        overwrite=options.overwrite,
        warning_log=warning_log,
    )
    video_summary = _count_videos_among_images(model, video_files, options, warning_log)
    with redirect_summary(counts_path, objects_path):
        if options.as_json:
            video_totals = {"video": video_summary} if video_summary else {}
            print_json(totals | video_totals | {"problems": warning_log.lines})
        else:
            _print_image_totals(totals)
            if video_summary:
                print_counting_summary(video_summary)
    exit_if_inputs_skipped(warning_log)


def _count_videos_among_images(
    model: fewparts.Model,
    video_files: list[FileSource],
    options: _CommonOptions,
    warning_log: WarningLog,
) -> dict[str, Any] | None:
    """Return the summary that `video_files` have without the images, or None if there is none."""
    if not video_files:
        return None
    names = [file.name for file in video_files]
    warning_log.log_warning(
        f"{format_truncated_list(names)}: tracked as video, and totaled apart from the images"
    )
    try:
        video = fewparts.Video(list(map(Path, names)), channel=options.channel)
        counting = fewparts.count(model, video, **options.detection)
        for _ in counting:
            pass
    except InputError as error:
        warning_log.log_skipped_input(error)
        return None
    warning_log.skipped_count += video.problems.skipped_count
    return counting.totals() | {"dropped": 0, "stopped": False, "problems": video.problems.lines}


def _print_image_totals(totals: dict[str, Any]) -> None:
    sentences = []
    if totals["images"]:
        object_count = format_count(totals["total"], "object")
        sentences.append(f"{object_count} in {format_count(totals['images'], 'image')}.")
    if totals["uncounted"]:
        image_count = format_count(len(totals["uncounted"]), "blank or unreadable image")
        sentences.append(f"No counts for {image_count}.")
    print_stdout(" ".join(sentences))
