"""Train an object detector from a few dozen images, in minutes, on a CPU."""

# The imports are lazy, so a program that only runs inference never imports the training code.
lazy from fewparts.analytics.counter import Counting
lazy from fewparts.annotation.app import label
lazy from fewparts.datasets.loading import read_labels
lazy from fewparts.detections import Detections
lazy from fewparts.errors import Cancelled, InputError
lazy from fewparts.evaluation.comparison import compare
lazy from fewparts.evaluation.metrics import evaluate
lazy from fewparts.experiments.runner import study
lazy from fewparts.exporter.model_export import export
lazy from fewparts.images.drawing import draw
lazy from fewparts.images.references import Channel
lazy from fewparts.model import Model, load
lazy from fewparts.reports.error_analysis import show_errors
lazy from fewparts.reports.explanation import explain
lazy from fewparts.reports.survey import show_survey
lazy from fewparts.runners.frame_selection import pick_frames
lazy from fewparts.runners.image_counts import count_images
lazy from fewparts.runners.streams import count, track, watch
lazy from fewparts.training.api import train
lazy from fewparts.training.trainer import Trainer
lazy from fewparts.video.recording import Video
lazy from fewparts.video.records import Moment

__version__ = "0.3.0.dev0"
__all__ = [
    "Cancelled",
    "Channel",
    "Counting",
    "Detections",
    "InputError",
    "Model",
    "Moment",
    "Trainer",
    "Video",
    "compare",
    "count",
    "count_images",
    "draw",
    "evaluate",
    "explain",
    "export",
    "label",
    "load",
    "pick_frames",
    "read_labels",
    "show_errors",
    "show_survey",
    "study",
    "track",
    "train",
    "watch",
]
