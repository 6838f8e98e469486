"""Group the pages of a TIFF file into images, and arrange them by time, depth and channel."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewparts.images.errors import DecodeError, wrap_decoder_errors
from fewparts.images.tiff_metadata import SeriesMetadata, read_series_metadata
from fewparts.images.tiff_pages import PageLayout, PageLocation, read_page_layout
from fewparts.kernels.arrays import Array

# tifffile's axis codes.
_CHANNEL_AXES = "CE"  # Channel and wavelength.
_POSITION_AXES = "RMP"  # Stage positions and tiles, each of which is an image.
_UNDECLARED_AXES = "IQ"
_AUXILIARY_NAME_PATTERN = re.compile(
    r"(?i)(slide[ _])?(label|macro|map|overview|preview|probability|thumbnail)([ _]image)?"
)


@dataclass(frozen=True, kw_only=True)
class PageTable:
    """The pages of one image.

    Attributes:
        layout: The tags of the pages.
        metadata: What the file states about the image.
        locations: The pages that `indices` refers to.
        indices: (frame_count, plane_count, channel_count) indices into `locations`.
        is_axis_uncertain: Whether the one stack axis may be either time or Z, whichever of the two
            it is in `indices`.
        unread_data: Descriptions of the pages that `indices` leaves out.
    """

    layout: PageLayout
    metadata: SeriesMetadata
    locations: Sequence[PageLocation]
    indices: Array
    is_axis_uncertain: bool
    unread_data: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class _SeriesInfo:
    """The plain values of a `tifffile.TiffPageSeries`."""

    series: Any
    metadata: SeriesMetadata
    kind: str
    axes: str
    shape: tuple[int, ...]
    page_size: tuple[int, int]
    page_format: tuple[Any, ...]
    is_tiled: bool
    is_auxiliary: bool  # Whether its tags or its name mark it as a preview, label or mask.


def build_page_tables(tiff: Any) -> list[PageTable]:
    """Return one table for each image of a `tifffile.TiffFile`.

    Raises:
        DecodeError: The file is damaged.
    """
    with wrap_decoder_errors():
        all_series = list(tiff.series)
    if not all_series:
        raise DecodeError("it has no pages")
    all_metadata = read_series_metadata(tiff, all_series)
    infos = list(map(_read_series_info, all_series, all_metadata, strict=True))
    infos = [info for info in infos if not info.is_auxiliary] or infos[:1]
    infos = [info for info in infos if not _is_derived_from(info, infos[0])]
    # A program that appends one image at a time creates a series per image, or per codec.
    if (
        len(infos) > 1
        and len({info.page_format for info in infos}) == 1
        and all(info.kind != "ome" and set(info.axes) <= set("IQTYXS") for info in infos)
    ):
        return [_join_series(infos)]
    return [table for info in infos for table in _split_series(info)]


def _read_series_info(series: Any, metadata: SeriesMetadata) -> _SeriesInfo:
    is_auxiliary_name = bool(_AUXILIARY_NAME_PATTERN.fullmatch(metadata.name))
    with wrap_decoder_errors():
        page = series.keyframe
        values: dict[str, Any] = {
            "kind": str(series.kind),
            "axes": str(series.axes),
            "shape": tuple(map(int, series.shape)),
            "page_size": (int(page.imagewidth), int(page.imagelength)),
            "page_format": (page.shape, page.dtype, page.photometric),
            "is_tiled": bool(page.is_tiled),
            "is_auxiliary": bool(page.is_reduced or page.is_mask or is_auxiliary_name),
        }
    return _SeriesInfo(series=series, metadata=metadata, **values)


def _is_derived_from(info: _SeriesInfo, main: _SeriesInfo) -> bool:
    """Return whether `info` is an unmarked pyramid level, thumbnail or label of `main`."""
    (width, height), (main_width, main_height) = info.page_size, main.page_size
    if width * height >= main_width * main_height:
        return False
    # The sides of a reduced copy are rounded, each by up to a pixel.
    has_same_aspect = abs(width * main_height - height * main_width) <= main_width + main_height
    if info.kind == "ome":  # Its series are images, unless a converter has flattened a pyramid.
        is_rescaled = info.metadata.pixel_size != main.metadata.pixel_size
        return main.is_tiled and has_same_aspect and is_rescaled
    return has_same_aspect or (main.is_tiled and not info.is_tiled)


def _join_series(infos: Sequence[_SeriesInfo]) -> PageTable:
    """Make one stack of the pages of several series, in file order."""
    with wrap_decoder_errors():
        locations = [
            PageLocation(info.series, index) for info in infos for index in range(len(info.series))
        ]
        locations.sort(key=lambda location: location.series[location.page_index].index)
    return PageTable(
        layout=read_page_layout(infos[0].series),
        metadata=infos[0].metadata,
        locations=locations,
        indices=np.arange(len(locations)).reshape(-1, 1, 1),
        is_axis_uncertain="T" not in infos[0].axes,
    )


def _split_series(info: _SeriesInfo) -> list[PageTable]:
    """Return a table for each stage position of a series."""
    layout = read_page_layout(info.series)
    axes, shape = _find_page_axes(info, layout)
    page_count = math.prod(shape)
    frame_axis = _find_axis(axes, "T")
    plane_axis = _find_axis(axes, "Z")
    channel_axis = _find_axis(axes, _CHANNEL_AXES)
    position_axes = [axis for axis, code in enumerate(axes) if code in _POSITION_AXES]
    known_axes = (frame_axis, plane_axis, channel_axis, *position_axes)
    other_axes = [axis for axis in range(len(axes)) if axis not in known_axes]
    if frame_axis is None and other_axes:
        frame_axis = other_axes.pop(0)
        is_axis_uncertain = plane_axis is None and axes[frame_axis] in _UNDECLARED_AXES
    else:
        is_axis_uncertain = info.kind == "imagej" and frame_axis is None and plane_axis is not None
    stack_axes = (frame_axis, plane_axis, channel_axis)
    stack_shape = [1 if axis is None else shape[axis] for axis in stack_axes]
    axis_order = [*other_axes, *position_axes, *(axis for axis in stack_axes if axis is not None)]
    position_count = math.prod(shape[axis] for axis in position_axes)
    # Of any other axis, only the first plane is used.
    indices = np.arange(page_count).reshape(shape).transpose(axis_order)
    indices = indices.reshape(-1, position_count, *stack_shape)[0]
    table = PageTable(
        layout=layout,
        metadata=info.metadata,
        locations=[PageLocation(info.series, index) for index in range(page_count)],
        indices=indices[0],
        is_axis_uncertain=is_axis_uncertain,
        unread_data=tuple(
            f"{shape[axis] - 1} of {shape[axis]} planes along {axes[axis]}" for axis in other_axes
        ),
    )
    return [replace(table, indices=position_indices) for position_indices in indices]


def _find_axis(axes: str, codes: str) -> int | None:
    return next((axis for axis, code in enumerate(axes) if code in codes), None)


def _find_page_axes(info: _SeriesInfo, layout: PageLayout) -> tuple[str, tuple[int, ...]]:
    """Return the codes and lengths of the axes that enumerate pages, except those of length 1."""
    with wrap_decoder_errors():
        listed_page_count = len(info.series)
        file_size = info.series.parent.filehandle.size
    page_count = math.prod(info.shape) // math.prod(layout.shape)
    if page_count > max(listed_page_count, file_size // layout.byte_count):
        raise DecodeError("its header declares more pages than it has")
    # The leading axes of the series enumerate its pages, and the others lie within a page.
    axis_counts = [
        count for count in range(len(info.axes) + 1) if math.prod(info.shape[:count]) == page_count
    ]
    if page_count < 1 or not axis_counts or len(info.axes) != len(info.shape):
        raise DecodeError(f"its shape {info.shape} does not match its {page_count} pages")
    page_axes = [axis for axis in range(axis_counts[0]) if info.shape[axis] > 1]
    return "".join(info.axes[a] for a in page_axes), tuple(info.shape[a] for a in page_axes)
