"""Read TIFF files, including the stacks, series and slides of ImageJ, OME and scanners."""

import functools
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile

from fewparts.images.errors import DecodeError, wrap_decoder_errors
from fewparts.images.focus import fuse_planes
from fewparts.images.header import ImageHeader, PixelSize
from fewparts.images.limits import check_image_size
from fewparts.images.ome_file_sets import restrict_ome_xml
from fewparts.images.stack_content import StackContent, classify_stack_content
from fewparts.images.tiff_metadata import SeriesMetadata
from fewparts.images.tiff_pages import decode_page, decode_stored_values
from fewparts.images.tiff_series import PageTable, build_page_tables
from fewparts.kernels.arrays import Array


def read_tiff_headers(file: BinaryIO, *, prefer_time: bool) -> list[ImageHeader]:
    """Parse a TIFF file's structure, and return a header for each of its series.

    Pixels are decoded only for a stack whose metadata does not tell Z from time, and then only
    those of a few pages. With `prefer_time`, such a stack is a time series.

    Raises:
        DecodeError: The file is damaged.
        UnsupportedImageError: The file's layout is unsupported or over a limit.
    """
    tables = build_page_tables(_open_tiff(file))
    return [
        _make_header(file, _resolve_stack_axis(file, table, prefer_time), len(tables))
        for table in tables
    ]


def _open_tiff(file: BinaryIO) -> Any:
    # Without `_multifile=False`, one file of an OME set would also open its siblings, which are
    # separate inputs.
    with wrap_decoder_errors():
        tiff = tifffile.TiffFile(file, _multifile=False)
        own_xml = restrict_ome_xml(tiff.ome_metadata or "", tiff.filename)
        if own_xml is None:
            return tiff
        file.seek(0)
        return tifffile.TiffFile(file, omexml=own_xml, _multifile=False)


def _resolve_stack_axis(file: BinaryIO, table: PageTable, prefer_time: bool) -> PageTable:
    """Move an uncertain stack axis of `table` to either time or Z."""
    if not table.is_axis_uncertain:
        return table
    stack_shape = (-1, 1) if prefer_time or not _is_z_stack(file, table) else (1, -1)
    return replace(table, indices=table.indices.reshape(*stack_shape, table.indices.shape[2]))


def _is_z_stack(file: BinaryIO, table: PageTable) -> bool:
    """Decide whether the pages of a plain stack, or ImageJ's slices, are focal planes."""
    has_interval = table.metadata.interval_seconds is not None
    if table.metadata.has_z_spacing and not has_interval:
        return True
    layout = table.layout
    check_image_size((layout.width, layout.height), layout.padded_byte_count)
    page_indices = table.indices[..., 0].ravel()
    try:
        content = classify_stack_content(
            lambda index: decode_page(file, table.locations[page_indices[index]], layout, 0),
            len(page_indices),
        )
    except DecodeError:  # The frames before a damaged page stay readable, and it is reported then.
        content = StackContent.UNKNOWN
    if content is StackContent.UNKNOWN:
        is_declared_z = table.indices.shape[1] > 1
        return is_declared_z and not has_interval
    return content is StackContent.DEFOCUS


def _make_header(file: BinaryIO, table: PageTable, series_count: int) -> ImageHeader:
    layout = table.layout
    metadata = table.metadata
    frame_count, plane_count, column_count = table.indices.shape
    channel_count = column_count * layout.channels_per_page

    def decode_pixels(frame_index: int, channel_index: int) -> Array:
        column, sample_index = divmod(channel_index, layout.channels_per_page)
        locations = [table.locations[index] for index in table.indices[frame_index, :, column]]
        return fuse_planes(
            lambda index: decode_page(file, locations[index], layout, sample_index), plane_count
        )

    pixel_size = metadata.pixel_size
    if pixel_size and layout.orientation.transpose:
        pixel_size = PixelSize(pixel_size.y, pixel_size.x)
    has_names = len(metadata.channel_names) == channel_count and any(metadata.channel_names)
    first_location = table.locations[table.indices[0, 0, 0]]
    return ImageHeader(
        size=(layout.width, layout.height),
        orientation=layout.orientation,
        decode=decode_pixels,
        decode_stored=functools.partial(decode_stored_values, first_location, layout),
        decoded_byte_count=layout.padded_byte_count * plane_count,
        frame_count=frame_count,
        plane_count=plane_count,
        channel_count=channel_count,
        channel_names=metadata.channel_names if has_names else (),
        series_count=series_count,
        series_name=metadata.name or None,
        pixel_size=pixel_size,
        frame_times_seconds=_compute_frame_times(metadata, frame_count),
        unread_data=table.unread_data,
    )


def _compute_frame_times(metadata: SeriesMetadata, frame_count: int) -> tuple[float, ...] | None:
    """Return each frame's seconds since the first, from the frames' own times or their interval.

    Frames without a time are interpolated, or continue at the median rate. Times that do not
    ascend, such as the zeros that some programs write, are ignored.
    """
    if frame_count == 1:
        return None
    frame_indices = np.arange(frame_count)
    known_indices = sorted(index for index in metadata.times_seconds if index < frame_count)
    known_times = [metadata.times_seconds[index] for index in known_indices]
    steps = np.diff(known_times) / np.diff(known_indices)
    if len(steps) and steps.min() > 0:
        overhangs = frame_indices - frame_indices.clip(known_indices[0], known_indices[-1])
        times = np.interp(frame_indices, known_indices, known_times) + overhangs * np.median(steps)
        return tuple((times - times[0]).tolist())
    if metadata.interval_seconds:
        return tuple((frame_indices * metadata.interval_seconds).tolist())
    return None
