"""The section of the explanation report about the features that the proposal stage uses."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fewparts.explanations.proposals import compute_feature_importance
from fewparts.inference.proposals.channel_features import CHANNEL_NAMES, ChannelFeatures
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.proposals.histogram_features import HistogramFeatures
from fewparts.inference.proposals.window_detector import WindowDetector
from fewparts.kernels.arrays import Array
from fewparts.reports.image_encoding import encode_heatmap

_MAX_SHOWN_HAAR_FILTERS = 8
_WIDE_ASPECT_RATIO = 1.5  # The maps of a window wider than this get wider grid columns.


@dataclass(frozen=True, kw_only=True)
class _HaarFilterCard:
    bin_signs: list[int]
    importance: float  # The fraction of the total weight.


@dataclass(frozen=True, kw_only=True)
class HistogramSection:
    """The intensity histogram of Villamizar's detector, and its most important Haar filters."""

    template_name: ClassVar[str] = "proposal_histograms.html"
    bar_heights: list[float]  # From 0 to 1.
    haar_filters: list[_HaarFilterCard]  # Empty for histogram intersection.
    haar_filter_count: int


@dataclass(frozen=True, kw_only=True)
class _ChannelCard:
    name: str
    heatmap_uri: str
    importance: float  # The fraction of the total weight.


@dataclass(frozen=True, kw_only=True)
class _WindowCard:
    channels: list[_ChannelCard]
    size_importance: float  # The fraction of the total weight on the window's size.
    object_box: list[float]  # xyxy, in fractions of the window.
    is_wide: bool
    tree_count: int


@dataclass(frozen=True, kw_only=True)
class ChannelSection:
    """For each window shape of the default detector, the importance of each feature channel."""

    template_name: ClassVar[str] = "proposal_channels.html"
    windows: list[_WindowCard]


def build_proposal_section(generator: ProposalGenerator) -> HistogramSection | ChannelSection:
    """Compute the feature importances of the proposal stage."""
    features = generator.features
    importances = [
        compute_feature_importance(detector, features.window) for detector in generator.detectors
    ]
    if isinstance(features, HistogramFeatures):
        return _build_histogram_section(features, np.sum(importances, axis=0))
    # A detector's copy for the coarse scales has the same trees, so it gets no card of its own.
    cards_by_trees: dict[bytes, _WindowCard] = {}
    for detector, importance in zip(generator.detectors, importances, strict=True):
        tree_key = detector.cascade.split_features.tobytes()
        if tree_key not in cards_by_trees:
            cards_by_trees[tree_key] = _build_window_card(features, detector, importance)
    return ChannelSection(windows=list(cards_by_trees.values()))


def _compute_channel_fractions(importance: Array) -> Array:
    """Return each channel's fraction of a (channel_count, rows, columns) importance map."""
    return importance.sum(axis=(1, 2)) / (importance.sum() or 1)


def _build_histogram_section(features: HistogramFeatures, importance: Array) -> HistogramSection:
    haar_filters = []
    if not features.use_intersection:
        fractions = _compute_channel_fractions(importance)
        haar_filters = [
            _HaarFilterCard(bin_signs=features.filters[index].tolist(), importance=fractions[index])
            for index in np.argsort(-fractions)[:_MAX_SHOWN_HAAR_FILTERS]
        ]
    histogram = features.reference_histogram
    return HistogramSection(
        bar_heights=(histogram / (histogram.max() or 1)).tolist(),
        haar_filters=haar_filters,
        haar_filter_count=len(features.filters),
    )


def _build_window_card(
    features: ChannelFeatures, detector: WindowDetector, importance: Array
) -> _WindowCard:
    # Channel 0 is the window's size. It is constant over the window, so it gets no heat map.
    size_fraction, *channel_fractions = _compute_channel_fractions(importance)
    channel_maps = importance[1:]
    max_importance = channel_maps.max() or 1
    _, row_count, column_count = importance.shape
    object_cells = np.multiply(detector.box_scale, (features.box_columns, features.box_rows))
    half_size = object_cells / (column_count, row_count) / 2
    return _WindowCard(
        channels=[
            _ChannelCard(
                name=name,
                heatmap_uri=encode_heatmap(np.sqrt(channel_map / max_importance)),
                importance=fraction,
            )
            # A grayscale model has fewer channels than there are names.
            for name, channel_map, fraction in zip(
                CHANNEL_NAMES[1:], channel_maps, channel_fractions, strict=False
            )
        ],
        size_importance=size_fraction,
        object_box=[*(0.5 - half_size), *(0.5 + half_size)],
        is_wide=column_count > _WIDE_ASPECT_RATIO * row_count,
        tree_count=len(detector.cascade.leaf_values),
    )
