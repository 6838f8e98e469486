"""The report of a survey: counts, movements, speeds and zone occupancy in a video."""

from pathlib import PurePath

import numpy as np
from PIL import Image, ImageFilter

from fewparts.analytics.counter import Counting
from fewparts.analytics.coverage import Instant
from fewparts.analytics.histograms import LogHistogram
from fewparts.analytics.intervals import Interval
from fewparts.analytics.report_samples import ReportSampler
from fewparts.kernels.arrays import Array
from fewparts.reports.image_encoding import apply_colormap, encode_photo, to_data_uri
from fewparts.reports.rendering import render_template
from fewparts.reports.survey_charts import build_speed_chart, build_time_chart, describe_outage
from fewparts.reports.survey_times import TimeFormat, format_duration
from fewparts.video.quality import WARNING_TEXTS

_MAX_LISTED_WARNINGS = 30
_BACKGROUND_SIZE_PIXELS = 900


def show_survey(counting: Counting) -> str:
    """Run a count to its end, and return its report.

    Args:
        counting: The result of `fewparts.count`, which has not been iterated yet. Its `totals()`
            remain available afterwards.

    Returns:
        One self-contained HTML page. It includes images from the video.

    Raises:
        InputError: The video cannot be read.
    """
    sampler = ReportSampler(counting)
    for update in counting.updates():
        sampler.add_update(update)
    return render_survey_report(counting, sampler)


def render_survey_report(
    counting: Counting, sampler: ReportSampler, was_stopped: bool = False
) -> str:
    """Return the report of a count that has run, as one self-contained HTML page.

    Args:
        counting: The count.
        sampler: The sampler that received each of the count's updates.
        was_stopped: Whether the count was stopped before the end of the video.
    """
    totals = counting.totals()
    classes = counting.classes
    time_format = TimeFormat.from_counting(counting)

    def make_period_row(start: Instant, end: Instant, description: str) -> list[str]:
        return [
            *(time_format.format_timestamp(bound.to_json()) for bound in (start, end)),
            description,
        ]

    outage_rows = [
        make_period_row(outage.start, outage.end, describe_outage(outage))
        for outage in counting.coverage.outages
    ]
    warning_rows = [
        make_period_row(interval.observed_start, interval.observed_end, description)
        for interval in counting.intervals
        if (description := _describe_quality_warnings(interval))
    ]
    speed_histograms = [
        counting.overall.speeds.get(class_id, LogHistogram()) for class_id in range(len(classes))
    ]
    crossing_samples = sorted(sampler.crossing_samples, key=lambda sample: sample.crossing.seconds)
    frame_height, frame_width = counting.frame_shape
    return render_template(
        "survey.html",
        totals=totals,
        classes=classes,
        scene=counting.scene,
        frame_width=frame_width,
        frame_height=frame_height,
        # Reports get shared, so they do not reveal the video's directory.
        source_name=PurePath(sampler.source).name,
        was_stopped=was_stopped,
        background_uri=sampler.frame and encode_photo(sampler.frame, _BACKGROUND_SIZE_PIXELS),
        heatmap_uri=_encode_occupancy_heatmap(sampler.heatmap),
        track_paths=sampler.paths,
        crossing_samples=[(sample, to_data_uri(sample.image)) for sample in crossing_samples],
        time_chart=build_time_chart(counting, time_format),
        movement_matrix=_build_movement_matrix(counting).tolist(),
        speed_chart=build_speed_chart(speed_histograms),
        outage_rows=outage_rows,
        outage_seconds=sum(outage.seconds for outage in counting.coverage.outages),
        warning_rows=warning_rows,
        input_warnings=counting.problems.lines[:_MAX_LISTED_WARNINGS],
        max_visible_rows=_MAX_LISTED_WARNINGS,
        has_assumed_rate=counting.coverage.has_assumed_rate,
        utc_offsets=time_format.utc_offsets,
        format_timestamp=time_format.format_timestamp,
        format_duration=format_duration,
    )


def _describe_quality_warnings(interval: Interval) -> str:
    """Describe an interval's quality warnings, or return "" if it has none."""
    return "; ".join(
        f"{WARNING_TEXTS[warning_type].description} for {format_duration(seconds)}"
        for warning_type, seconds in interval.statistics.get_warnings().items()
    )


def _build_movement_matrix(counting: Counting) -> Array:
    """Count objects of all classes by the first line (row) and last line (column) they crossed."""
    line_count = len(counting.scene.lines)
    matrix = np.zeros((line_count, line_count), int)
    for (first_line, last_line, _), count in counting.overall.movement_counts.items():
        matrix[first_line, last_line] += count
    return matrix


def _encode_occupancy_heatmap(object_seconds: Array) -> str:
    """Return a translucent PNG data URI of the time that objects spent in each cell.

    The square root keeps a queue of stationary objects from drowning out the moving traffic.
    """
    levels = np.sqrt(object_seconds / (object_seconds.max() or 1))
    image = Image.fromarray((255 * levels).astype(np.uint8))
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(1)))
    intensity = blurred / max(blurred.max(), 1)
    opacity = (230 * np.minimum(intensity * 4, 1)).astype(np.uint8)
    return to_data_uri(Image.fromarray(np.dstack([apply_colormap(intensity), opacity])), "PNG")
