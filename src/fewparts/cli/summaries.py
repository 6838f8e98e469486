"""Print the human-readable summaries of the commands."""

import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from fewparts.cli.printing import print_stdout, print_table
from fewparts.utils.text import format_count
lazy from fewparts.analytics.records import Crossing
lazy from fewparts.evaluation.comparison import (
    COMPARISON_COLUMNS,
    COMPARISON_LEGEND,
    describe_comparison,
    format_comparison_rows,
)
lazy from fewparts.evaluation.count_table import (
    COUNT_COLUMNS,
    format_count_rows,
    format_evaluation_count_rows,
)
lazy from fewparts.evaluation.labeling_advice import generate_labeling_advice
lazy from fewparts.model import Model
lazy from fewparts.summary import MissingLabel

# The values that a command prints with `--json`.
type JsonObject = Mapping[str, Any]

_MAX_LISTED_MISSING_LABELS = 8
# The headings of the per-class detection metrics, by JSON key.
_DETECTION_METRIC_HEADINGS = {
    "boxes": "boxes",
    "ap50": "AP50",
    "ap50_95": "AP50:95",
    "precision": "precision",
    "recall": "recall",
    "count_error": "count error",
}


def print_training_summary(model: Model) -> None:
    """Print the validation scores, latency and diagnostics of a model that `train` returned."""
    summary = model.summary
    diagnostics = model.findings
    if diagnostics is None:
        raise ValueError("model.findings is None; only a newly trained model has diagnostics")
    validation_line = "None could be held out, so there are no scores."
    if summary.validation_image_count:
        validation_line = (
            f"Scores are from a validation run with {summary.validation_image_count} held out."
        )
    print_stdout(f"Trained on {format_count(summary.image_count, 'image')}. {validation_line}")
    if summary.class_counts:
        print_table(COUNT_COLUMNS, format_count_rows(model.classes, summary.class_counts))
        print_stdout(f"Counts are of the objects {summary.count_description}.", "")
    metric_name = "AP50" if model.is_detector else "recall"
    rows = zip(
        model.classes,
        summary.example_counts,
        summary.validation_counts,
        summary.scores,
        summary.formatted_ranges,
        strict=True,
    )
    print_table(("class", "examples", "held out", metric_name, "likely range"), rows)
    if model.is_detector:
        print_stdout("AP50 is 1 if every object is detected and ranked above all false positives.")
    print_stdout(
        "Other days and cameras may score below the range. The held-out images depend on the",
        "labels, so compare two models with: fewparts evaluate NEW DATA --against OLD",
    )
    if model.is_detector:
        print_stdout(
            f"Threshold {model.threshold:.2f}; {diagnostics.latency_ms:.1f} ms per frame on one "
            "core.",
            f"The threshold is {summary.threshold_description}.",
        )
    else:
        print_stdout(f"{diagnostics.latency_ms:.3f} ms per crop on one core.")
    if model.channel is not None:
        print_stdout(f"The model reads channel {model.channel}.")
    if model.value_range is not None:
        print_stdout(
            "The classes differ in absolute level, so the model reads values from "
            "{:g} to {:g}, and needs the same gain and offset.".format(*model.value_range)
        )
    for advice in generate_labeling_advice(
        model.classes, summary.example_counts, summary.scores, model.is_detector
    ):
        print_stdout(f"Advice: {advice}")
    _print_warnings(diagnostics.problems)
    if diagnostics.unlabelled:
        _print_missing_labels(diagnostics.unlabelled)


def _print_missing_labels(missing_labels: Sequence[MissingLabel]) -> None:
    hint = ""
    if len(missing_labels) > _MAX_LISTED_MISSING_LABELS:
        hint = "; --missing FILE.csv lists all"
    print_stdout(
        f"{format_count(len(missing_labels), 'probable missing label')}, not learned as "
        f"background{hint}:"
    )
    for label in missing_labels[:_MAX_LISTED_MISSING_LABELS]:
        box = [round(coordinate) for coordinate in label.xyxy]
        print_stdout(f"{label.image}: {label.class_name} {label.confidence:.2f} at {box}")


def _print_warnings(warnings: Sequence[str]) -> None:
    print_stdout(*(f"Problem: {warning}" for warning in warnings))


def print_dataset_summary(summary: JsonObject) -> None:
    """Print the result of `fewparts check`."""
    heading = f"{summary['format']}: {format_count(summary['images'], 'image')}"
    if summary["format"] != "folders":
        heading += f", {format_count(summary['boxes'], 'box')}, {summary['ignored']} ignored"
    print_stdout(heading)
    size_headings = ("smallest", "median", "largest") if summary["sizes"] else ()
    rows = []
    for class_name, example_count in summary["classes"].items():
        sizes = summary["sizes"].get(class_name, [(0, 0)] * len(size_headings))
        size_cells = [f"{width:.0f}×{height:.0f}" for width, height in sizes]
        rows.append((class_name, example_count, *size_cells))
    print_table(("class", "examples", *size_headings), rows)
    _print_warnings(summary["problems"])
    if not summary["problems"]:
        print_stdout("No problems found.")


def print_evaluation_summary(metrics: JsonObject) -> None:
    """Print the result of `fewparts evaluate`."""
    if metrics["task"] == "detect":
        _print_detection_metrics(metrics)
        _print_inspection_rates(metrics)
    else:
        _print_classification_metrics(metrics)
    if comparison := metrics.get("against"):
        print_stdout("", *describe_comparison(comparison, "This model", comparison["model"]))
        print_stdout("", f"Against {comparison['model']}, in {comparison['score']}:")
        print_table(COMPARISON_COLUMNS, format_comparison_rows(comparison))
        print_stdout(*COMPARISON_LEGEND)
    _print_warnings(metrics["problems"])


def _print_detection_metrics(metrics: JsonObject) -> None:
    false_positive_line = (
        f"{format_count(metrics['false_positives'], 'false positive')}, in "
        f"{metrics['images_with_false_positives']} of {format_count(metrics['images'], 'image')}"
    )
    print_table(COUNT_COLUMNS, format_evaluation_count_rows(metrics))
    print_stdout(f"Counts are at confidence {metrics['threshold']:.2f}.", "")
    if metrics["map50"] is None:
        counts = [(name, row["false_positives"]) for name, row in metrics["classes"].items()]
        print_table(("class", "false positives"), counts)
        print_stdout(
            f"{false_positive_line}, at confidence {metrics['threshold']:.2f}.",
            "The labels have no boxes, so there is no count bias, AP or recall.",
        )
        return
    rows = [
        (class_name, *(class_metrics[key] for key in _DETECTION_METRIC_HEADINGS))
        for class_name, class_metrics in metrics["classes"].items()
    ]
    means = {"ap50": metrics["map50"], "ap50_95": metrics["map50_95"]}
    rows.append(("mean", *(means.get(key, "") for key in _DETECTION_METRIC_HEADINGS)))
    print_table(("class", *_DETECTION_METRIC_HEADINGS.values()), rows)
    print_stdout(
        f"{format_count(metrics['images'], 'image')}; precision and recall at confidence "
        f"{metrics['threshold']:.2f}.",
        f"{false_positive_line}.",
        "Count error is the mean absolute error per image.",
    )


def _print_inspection_rates(metrics: JsonObject) -> None:
    """Print each rate whose denominator is not zero."""
    for key, title, condition in (
        ("false_rejects", "False rejects", "without labels had a detection"),
        ("escapes", "Escapes", "with labels had no detection"),
    ):
        errors = metrics[key]
        if errors["rate"] is not None:
            images = format_count(errors["images"], "image")
            print_stdout(
                f"{title} {errors['rate']:.1%}: {errors['count']:,} of {images} {condition}."
            )


def _print_classification_metrics(metrics: JsonObject) -> None:
    classes = metrics["classes"]
    rows = [
        (class_name, classes[class_name]["crops"], classes[class_name]["recall"], *confusion_row)
        for class_name, confusion_row in zip(classes, metrics["confusion"], strict=True)
    ]
    rows.append(("mean", "", metrics["mean_recall"], *("" for _ in classes)))
    print_table(("class", "crops", "recall", *classes), rows)
    print_stdout("Rows are true classes; the columns on the right are predicted classes.")


def print_crossing(crossing: Crossing) -> None:
    """Print one line for `crossing`, and flush it so that a pipe receives it at once."""
    if crossing.time:
        timestamp = crossing.time.isoformat(" ", "seconds")
    else:
        timestamp = f"{crossing.seconds:8.1f} s"
    print_stdout(f"{timestamp}  {crossing.line}: {crossing.class_name} {crossing.direction}")
    sys.stdout.flush()


def print_counting_summary(totals: JsonObject) -> None:
    """Print the result of `fewparts count` on video. Scripts may parse this layout."""
    _print_line_table(totals)
    _print_zone_table(totals)
    _print_movement_table(totals)
    _print_speed_table(totals)
    _print_interval_table(totals)
    _print_coverage(totals)
    if peak_hour := totals["peak_hour"]:
        crossings = format_count(peak_hour["total"], "crossing")
        print_stdout(f"Peak hour: {crossings} from {peak_hour['start']}.")
    if "net" in totals:
        print_stdout(f"Net, in less out: {totals['net']}.")
    object_counts = ", ".join(f"{count} {name}" for name, count in totals["objects"].items())
    print_stdout(f"Objects: {object_counts}.")
    prefix = f"Total {totals['total']}, in " if totals["lines"] else ""
    print_stdout(f"{prefix}{totals['observed']:.0f} s observed.")


def _print_line_table(totals: JsonObject) -> None:
    class_names = list(totals["objects"])
    rows = [
        (line_name, direction, *(counts[class_name] for class_name in class_names))
        for line_name, directions in totals["lines"].items()
        for direction, counts in directions.items()
    ]
    if rows:
        print_table(("line", "direction", *class_names), rows)


def _print_zone_table(totals: JsonObject) -> None:
    rows = []
    for zone_name, occupancy_by_class in totals["zones"].items():
        for class_name, occupancy in occupancy_by_class.items():
            visits = totals["visits"][zone_name][class_name]
            occupancy_cells = (occupancy["mean"], occupancy["peak"])
            visit_cells = (visits["entered"], visits["dwell"]["mean"])
            rows.append((zone_name, class_name, *occupancy_cells, *visit_cells))
    if rows:
        print_table(("zone", "class", "mean", "peak", "entered", "mean dwell s"), rows)


def _print_movement_table(totals: JsonObject) -> None:
    rows = [
        (movement["from"], movement["to"], movement["class"], movement["count"])
        for movement in totals["movements"]
    ]
    if rows:
        print_table(("from", "to", "class", "objects"), rows)


def _print_speed_table(totals: JsonObject) -> None:
    rows = [
        (class_name, speed["count"], speed["mean"], speed["p85"])
        for class_name, speed in totals.get("speeds", {}).items()
        if speed["count"]
    ]
    if rows:
        print_table(("km/h", "objects", "mean", "85th percentile"), rows)


def _print_interval_table(totals: JsonObject) -> None:
    if len(totals["intervals"]) < 2:
        return
    has_lines = bool(totals["lines"])
    rows = [
        (
            str(interval["start"]),
            f"{interval['observed']:.0f}",
            interval["total"] if has_lines else sum(filter(None, interval["objects"].values())),
            ", ".join(interval["doubts"]),
        )
        for interval in totals["intervals"]
    ]
    count_heading = "crossings" if has_lines else "objects"
    warning_heading = "doubts" if totals["doubts"] else ""
    print_table(("from", "seconds observed", count_heading, warning_heading), rows)


def _print_coverage(totals: JsonObject) -> None:
    if isinstance(totals["start"], str):
        zone = totals["timezone"] or "time zone unknown"
        print_stdout(f"Footage {_format_period(totals)} ({zone}).")
    for outage in totals["outages"]:
        print_stdout(f"Outage {_format_period(outage)}: no frames for {outage['seconds']:.1f} s.")


def _format_period(period: JsonObject) -> str:
    """Format `start` and `end`, each an ISO 8601 clock time or a position in seconds."""
    start, end = (
        datetime.fromisoformat(value).isoformat(timespec="seconds")
        if isinstance(value, str)
        else f"{value:.1f} s"
        for value in (period["start"], period["end"])
    )
    return f"from {start} to {end}"
