"""The commands that analyze a labeled dataset: `check`, `evaluate` and `study`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import fewparts
from fewparts.cli.options import (
    ChannelOption,
    DataArgument,
    ImagesOption,
    JsonOption,
    ModelArgument,
    OverwriteOption,
    ScaleOption,
    SeedOption,
    ThreadsOption,
    make_output_option,
)
from fewparts.cli.printing import print_json, print_saved_paths, redirect_summary
from fewparts.cli.summaries import print_dataset_summary, print_evaluation_summary
from fewparts.errors import InputError
from fewparts.io.files import is_pipe_or_device, write_file
from fewparts.io.outputs import REPORT_OUTPUT, check_outputs, get_table_output_type
lazy from fewparts.datasets.rendering import draw_labels
lazy from fewparts.datasets.statistics import summarize_dataset
lazy from fewparts.datasets.types import DetectionDataset
lazy from fewparts.experiments.results import CSV_COLUMNS as STUDY_COLUMNS


def run_check_command(
    data_path: DataArgument,
    image_directory: ImagesOption = None,
    channel: ChannelOption = None,
    drawing_directory: Annotated[
        Path | None,
        Option("--draw", metavar="DIR", help="Save the images here, with their labels drawn."),
    ] = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Report a dataset's format, classes, box sizes and problems."""
    dataset = fewparts.read_labels(data_path, image_directory, channel=channel)
    if drawing_directory:
        if not isinstance(dataset, DetectionDataset):
            raise InputError(f"{data_path}: class directories have no boxes to draw; omit --draw")
        draw_labels(dataset, drawing_directory, overwrite)
    summary = summarize_dataset(dataset)
    if as_json:
        print_json(summary)
    else:
        print_dataset_summary(summary)


def run_evaluate_command(
    model_path: ModelArgument,
    data_path: DataArgument,
    image_directory: ImagesOption = None,
    channel: ChannelOption = None,
    report_path: Annotated[
        Path | None,
        Option("--report", metavar="PAGE.html", help="Write an HTML report of the errors."),
    ] = None,
    baseline_path: Annotated[
        Path | None,
        Option("--against", metavar="MODEL", help="Compare the model with this baseline model."),
    ] = None,
    scale: ScaleOption = "auto",
    as_json: JsonOption = False,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Evaluate a model on a labeled dataset."""
    model = fewparts.load(model_path)
    dataset = fewparts.read_labels(data_path, image_directory, "test", channel)
    baseline = fewparts.load(baseline_path) if baseline_path else None
    input_paths = filter(None, [model_path, baseline_path, *dataset.files])
    check_outputs([(report_path, REPORT_OUTPUT)], input_paths, overwrite)
    metrics = fewparts.evaluate(model, dataset, scale=scale, threads=threads)
    comparison = None
    if baseline:
        baseline_metrics = fewparts.evaluate(baseline, dataset, scale=scale, threads=threads)
        comparison = fewparts.compare(metrics, baseline_metrics, str(baseline_path))
    if report_path:
        report = fewparts.show_errors(model, metrics, comparison, name=str(model_path))
        write_file(report_path, report)
    summary = metrics.as_dict()
    if comparison:
        summary["against"] = comparison.as_dict()
    with redirect_summary(report_path):
        if as_json:
            print_json(summary)
        else:
            print_evaluation_summary(summary)


def run_study_command(
    data_path: DataArgument,
    report_path: Annotated[Path, make_output_option("PAGE.html", "Where to save the report.")],
    table_path: Annotated[
        Path | None,
        Option(
            "--table",
            metavar="FILE.csv",
            help="Where to save the results table. By default, beside the report.",
        ),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Use fewer folds, parts and crops.")] = False,
    image_directory: ImagesOption = None,
    channel: ChannelOption = None,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Run Nowak and Jurie's experiments on your crops."""
    dataset = fewparts.read_labels(data_path, image_directory, "train", channel)
    if table_path is None and not is_pipe_or_device(report_path):
        table_path = report_path.with_suffix(".csv")
    table_type = get_table_output_type("a study's table", STUDY_COLUMNS)
    outputs = [(report_path, REPORT_OUTPUT), (table_path, table_type)]
    check_outputs(outputs, dataset.files, overwrite)
    study = fewparts.study(dataset, quick=quick, seed=seed, threads=threads, progress=True)
    if table_path:
        study.save_table(table_path)
    write_file(report_path, study.page())
    print_saved_paths(*filter(None, [report_path, table_path]))
