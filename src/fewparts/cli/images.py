"""The commands that run a model on images: `detect`, `classify` and `explain`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import fewparts
from fewparts.cli.options import (
    ChannelOption,
    ClusterOption,
    DurationOption,
    FpsOption,
    FreshOption,
    ImagesOption,
    MinConfidenceOption,
    ModelArgument,
    OverwriteOption,
    RoiOption,
    ScaleOption,
    ThreadsOption,
    make_output_option,
    parse_duration,
)
from fewparts.cli.printing import exit_if_inputs_skipped, print_saved_paths
from fewparts.io.files import write_file
from fewparts.io.outputs import REPORT_OUTPUT, check_outputs
lazy from fewparts.runners.batch import classify_files, detect_files
lazy from fewparts.runners.frame_inference import DetectionJob
lazy from fewparts.utils.coordinates import parse_roi
lazy from fewparts.video.source_discovery import find_single_image
lazy from fewparts.video.sources import SourceOptions


def run_detect_command(
    model_path: ModelArgument,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, videos, directories or a camera.")
    ],
    output_path: Annotated[
        Path | None,
        make_output_option("FILE", "A .csv or COCO .json file. By default, CSV is printed."),
    ] = None,
    label_format: Annotated[
        Literal["csv", "coco", "yolo", "voc"] | None,
        Option("--format", help="The output format. For yolo and voc, -o is a directory."),
    ] = None,
    drawing_directory: Annotated[
        Path | None,
        Option("--draw", metavar="DIR", help="Save the inputs here, with their boxes drawn."),
    ] = None,
    min_confidence: MinConfidenceOption = None,
    scale: ScaleOption = "auto",
    roi: RoiOption = None,
    duration: DurationOption = None,
    threads: ThreadsOption = None,
    cluster: ClusterOption = None,
    fresh: FreshOption = False,
    channel: ChannelOption = None,
    fps: FpsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Detect objects in images and videos."""
    model = fewparts.load(model_path)
    job = DetectionJob(
        model, model.resolve_confidence_threshold(min_confidence), scale=scale, roi=parse_roi(roi)
    )
    source_options = SourceOptions(
        fps=fps, seconds=parse_duration(duration) if duration else None, channel=channel
    )
    warning_log = detect_files(
        job,
        inputs,
        output_path,
        label_format=label_format,
        drawing_directory=drawing_directory,
        protected_paths=[model_path],
        threads=threads,
        cluster=cluster,
        fresh=fresh,
        source_options=source_options,
        overwrite=overwrite,
    )
    exit_if_inputs_skipped(warning_log)


def run_classify_command(
    model_path: ModelArgument,
    input_paths: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Crops, or directories of crops.")
    ],
    output_path: Annotated[
        Path | None, make_output_option("FILE", "A CSV file. By default, CSV is printed.")
    ] = None,
    min_confidence: Annotated[
        float | None,
        Option(
            "--min-confidence", metavar="P", help="Leave the class empty below this confidence."
        ),
    ] = None,
    threads: ThreadsOption = None,
    channel: ChannelOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Predict the class of each crop."""
    warning_log = classify_files(
        fewparts.load(model_path),
        input_paths,
        output_path,
        protected_paths=[model_path],
        threads=threads,
        min_confidence=min_confidence,
        channel=channel,
        overwrite=overwrite,
    )
    exit_if_inputs_skipped(warning_log)


def run_explain_command(
    model_path: ModelArgument,
    report_path: Annotated[Path, make_output_option("PAGE.html", "Where to save the report.")],
    image_path: Annotated[
        Path | None, Argument(metavar="[IMAGE]", help="Also explain the predictions on this image.")
    ] = None,
    boxes: Annotated[
        list[str] | None,
        Option(
            "--box",
            metavar="X1,Y1,X2,Y2",
            help="Show which stage missed the object in this box. Repeatable.",
        ),
    ] = None,
    data_path: Annotated[
        Path | None,
        Option(
            "--data",
            metavar="DATA",
            help="Show the patches of this dataset to which each learned feature responds most.",
        ),
    ] = None,
    image_directory: ImagesOption = None,
    scale: ScaleOption = "auto",
    channel: ChannelOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write an HTML report of a model's features and predictions."""
    input_paths = [model_path]
    image = None
    if image_path:
        image = find_single_image(image_path, SourceOptions(channel=channel))
        input_paths.append(Path(image))
    dataset = None
    if data_path:
        dataset = fewparts.read_labels(data_path, image_directory, "train", channel)
        input_paths += dataset.files
    check_outputs([(report_path, REPORT_OUTPUT)], input_paths, overwrite)
    model = fewparts.load(model_path)
    report = fewparts.explain(model, image, boxes=boxes or (), data=dataset, scale=scale)
    write_file(report_path, report)
    print_saved_paths(report_path)
