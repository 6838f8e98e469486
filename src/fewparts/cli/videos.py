"""The video commands other than `count`: `track`, `preview` and `frames`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fewparts
from fewparts.cli.interrupts import catch_interrupt, report_video_status
from fewparts.cli.options import (
    ChannelOption,
    ClusterOption,
    DurationOption,
    FpsOption,
    FreshOption,
    GroundOption,
    LinesOption,
    MinConfidenceOption,
    ModelArgument,
    OverlayOption,
    OverwriteOption,
    RoiOption,
    ScaleOption,
    SceneOption,
    ThreadsOption,
    VideosArgument,
    ZonesOption,
    make_output_option,
    parse_duration,
)
from fewparts.cli.printing import exit_if_inputs_skipped, print_saved_paths, print_stdout
from fewparts.io.outputs import (
    RENDERED_OUTPUT,
    check_outputs,
    get_label_output_type,
    open_label_output,
)
from fewparts.utils.text import format_count
from fewparts.utils.warning_log import WarningLog
lazy from fewparts.analytics.config import CountingConfig
lazy from fewparts.analytics.mot import write_mot_rows
lazy from fewparts.analytics.overlay import open_overlay_writer
lazy from fewparts.analytics.scene_drawing import render_preview
lazy from fewparts.video.source_discovery import list_source_files

_DEFAULT_PREVIEW_PATH = Path("preview.png")
_DEFAULT_FRAMES_DIRECTORY = Path("frames")


def run_track_command(
    model_path: ModelArgument,
    inputs: VideosArgument,
    output_path: Annotated[
        Path | None,
        make_output_option("FILE", "A MOTChallenge text file. By default, its rows are printed."),
    ] = None,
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
    """Track objects through a video."""
    model = fewparts.load(model_path)
    video = fewparts.Video(
        inputs, seconds=parse_duration(duration) if duration else None, fps=fps, channel=channel
    )
    check_outputs(
        [(output_path, get_label_output_type("track")), (overlay_path, RENDERED_OUTPUT)],
        [model_path, *list_source_files(video.sources)],
        overwrite,
    )
    frames = fewparts.track(
        model,
        video,
        min_confidence,
        roi=roi,
        scale=scale,
        threads=threads,
        cluster=cluster,
        fresh=fresh,
        images=overlay_path is not None,
    )
    with open_label_output("track", output_path, overwrite) as file:
        with catch_interrupt() as interrupt, open_overlay_writer(overlay_path) as write_frame:
            for frame in frames:
                write_mot_rows(frame, file)
                write_frame(frame)
        if interrupt.is_interrupted and not video.is_live:
            # Exit inside the block, so that partial tracks do not replace an earlier output.
            report_video_status(video, is_interrupted=True)
    report_video_status(video, interrupt.is_interrupted)


def run_preview_command(
    source: Annotated[
        str, Argument(metavar="VIDEO", help="A video, an image, a stream URL or a webcam index.")
    ],
    output_path: Annotated[
        Path, make_output_option("IMAGE", "Where to save the image.")
    ] = _DEFAULT_PREVIEW_PATH,
    lines: LinesOption = None,
    zones: ZonesOption = None,
    ground_points: GroundOption = None,
    scene_path: SceneOption = None,
    roi: RoiOption = None,
    channel: ChannelOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Save the first frame with a grid, for placing lines and zones."""
    video = fewparts.Video([source], channel=channel)
    input_paths = filter(None, [Path(source), scene_path, *list_source_files(video.sources)])
    check_outputs([(output_path, RENDERED_OUTPUT)], input_paths, overwrite)
    config = CountingConfig.from_options(
        lines=lines or (), zones=zones or (), ground=ground_points or (), scene_path=scene_path
    )
    render_preview(video, config, roi).save(output_path)
    print_saved_paths(output_path)


def run_frames_command(
    input_paths: Annotated[
        list[Path], Argument(metavar="VIDEO...", help="Videos, images, or directories of them.")
    ],
    output_directory: Annotated[
        Path, make_output_option("DIR", "Where to save the frames.")
    ] = _DEFAULT_FRAMES_DIRECTORY,
    frame_count: Annotated[
        int, Option("--count", metavar="N", help="The number of frames to select.")
    ] = 40,
    model_path: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="Prefer frames on which this model is uncertain."),
    ] = None,
    labels_path: Annotated[
        Path | None,
        Option("--labels", metavar="DATA", help="Prefer frames unlike those in this dataset."),
    ] = None,
    threads: ThreadsOption = None,
) -> None:
    """Select diverse or uncertain frames to label."""
    model = fewparts.load(model_path) if model_path else None
    warning_log = WarningLog()
    saved_paths = fewparts.pick_frames(
        input_paths,
        output_directory,
        frame_count,
        model=model,
        labels=labels_path,
        threads=threads,
        problems=warning_log,
    )
    print_stdout(f"Saved {format_count(len(saved_paths), 'frame')} in {output_directory}")
    exit_if_inputs_skipped(warning_log)
