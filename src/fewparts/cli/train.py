"""The `train` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fewparts
from fewparts import config
from fewparts.cli.options import (
    ChannelOption,
    ImagesOption,
    OverwriteOption,
    SeedOption,
    ThreadsOption,
    make_output_option,
)
from fewparts.cli.printing import print_saved_paths, redirect_summary
from fewparts.cli.summaries import print_training_summary
from fewparts.errors import InputError
from fewparts.io.outputs import (
    MODEL_OUTPUT,
    check_outputs,
    get_label_output_type,
    open_label_output,
)
from fewparts.io.tables import write_csv
lazy from fewparts.datasets.writers import CSV_COLUMNS
lazy from fewparts.summary import MissingLabel


def run_train_command(
    data_paths: Annotated[
        list[Path],
        Argument(
            metavar="DATA...", help="Label files, exported datasets, or one directory per class."
        ),
    ],
    model_path: Annotated[Path, make_output_option("MODEL", "Where to save the model.")],
    image_directory: ImagesOption = None,
    channel: ChannelOption = None,
    task: Annotated[
        config.TaskName | None,
        Option("--task", help="By default, boxes train a detector and crops a classifier."),
    ] = None,
    seed: SeedOption = config.DEFAULT_CONFIG.seed,
    effort: Annotated[
        config.EffortName, Option("--effort", help="Trades training time for accuracy.")
    ] = config.DEFAULT_EFFORT,
    proposal_method: Annotated[
        config.DetectorName, Option("--detector", help="The method that proposes boxes.")
    ] = config.DEFAULT_CONFIG.detector,
    classifier_method: Annotated[
        config.ClassifierName,
        Option("--categoriser", help="The classifier. tree is Nowak and Jurie's class tree."),
    ] = config.DEFAULT_CONFIG.categoriser,
    parts: Annotated[
        int | None,
        Option(
            "--parts",
            metavar="N",
            help="The classifier's size: layer width, or parts matched per crop. Less is faster.",
        ),
    ] = None,
    rotation: Annotated[
        config.RotationName, Option("--rotation", help="Use any for objects at arbitrary angles.")
    ] = config.DEFAULT_CONFIG.rotation,
    transform: Annotated[
        config.TransformName,
        Option("--transform", help="For the tree: the transform of part counts."),
    ] = config.DEFAULT_CONFIG.transform,
    selector: Annotated[
        config.SelectorName, Option("--selector", help="For the tree: the part selection method.")
    ] = config.DEFAULT_CONFIG.selector,
    strategy: Annotated[
        config.StrategyName, Option("--strategy", help="For the tree: the multiclass strategy.")
    ] = config.DEFAULT_CONFIG.strategy,
    kept_classes: Annotated[
        list[str] | None,
        Option("--keep", metavar="CLASS", help="Train only on this class. Repeatable."),
    ] = None,
    class_renames: Annotated[
        list[str] | None,
        Option("--rename", metavar="OLD=NEW", help="Rename or merge classes. Repeatable."),
    ] = None,
    trust_empty: Annotated[
        bool, Option("--trust-empty", help="Treat every image without boxes as background.")
    ] = False,
    missing_labels_path: Annotated[
        Path | None,
        Option("--missing", metavar="FILE.csv", help="Write the probable missing labels here."),
    ] = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a detector on labeled images, or a classifier on crops."""
    new_class_names = _parse_class_renames(class_renames or ())
    datasets = [
        fewparts.read_labels(path, image_directory, "train", channel) for path in data_paths
    ]
    check_outputs(
        [(model_path, MODEL_OUTPUT), (missing_labels_path, get_label_output_type("train"))],
        [path for dataset in datasets for path in dataset.files],
        overwrite,
    )
    model = fewparts.train(
        datasets,
        seed=seed,
        effort=effort,
        task=task,
        keep=kept_classes or None,
        rename=new_class_names,
        trust_empty=trust_empty,
        detector=proposal_method,
        categoriser=classifier_method,
        parts=parts,
        rotation=rotation,
        transform=transform,
        selector=selector,
        strategy=strategy,
        threads=threads,
        progress=True,
    )
    model.save(model_path)
    if missing_labels_path and model.findings:
        _write_missing_labels(missing_labels_path, model.findings.unlabelled, overwrite)
    with redirect_summary(model_path, missing_labels_path):
        print_training_summary(model)
        print_saved_paths(model_path)


def _parse_class_renames(renames: Sequence[str]) -> dict[str, str]:
    new_names = {}
    for rename in renames:
        old_name, separator, new_name = rename.partition("=")
        if not separator:
            raise InputError(f"--rename {rename}: expected OLD=NEW")
        new_names[old_name] = new_name
    return new_names


def _write_missing_labels(path: Path, labels: Sequence[MissingLabel], overwrite: bool) -> None:
    rows = (
        (label.image, label.class_name, round(label.confidence, 4), *label.xyxy) for label in labels
    )
    with open_label_output("train", path, overwrite) as file:
        write_csv(file, CSV_COLUMNS, rows)
