"""Read pixel sizes, channel names and times from OME, ImageJ, Aperio and baseline TIFF metadata.

A value that is missing, malformed or in an unknown unit is unknown. It never makes a file
unreadable.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from xml.etree.ElementTree import Element

from tifffile import RESUNIT
lazy from defusedxml import ElementTree

from fewparts.images.errors import wrap_decoder_errors
from fewparts.images.header import PixelSize

_MICROMETERS_PER_INCH = 25_400
# Keys are as `_normalize_unit` returns them.
_MICROMETERS_PER_UNIT = {
    **dict.fromkeys(("um", "micron", "micrometer", "micrometre"), 1.0),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-3),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1e3),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 1e4),
    **dict.fromkeys(("m", "meter", "metre"), 1e6),
    **dict.fromkeys(("å", "angstrom"), 1e-4),
    **dict.fromkeys(("in", "inch", "inche"), _MICROMETERS_PER_INCH),
    **{"pm": 1e-6, "dm": 1e5, "km": 1e9},
}
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("us", "usec", "microsecond"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nanosecond"), 1e-9),
    **dict.fromkeys(("m", "min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
    **dict.fromkeys(("d", "day"), 86_400.0),
    **{"ps": 1e-12, "cs": 1e-2, "ds": 1e-1, "ks": 1e3},
}
_RESOLUTION_UNITS = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "um",
}
# Cameras and editors write these resolutions, in dots per inch, whatever the image shows.
_DEFAULT_DPI = (72, 96, 300)
_PRINT_DPI = (*_DEFAULT_DPI, 75, 100, 120, 144, 150, 180, 200, 240, 350, 360, 400, 600, 1200, 2400)


@dataclass(frozen=True, kw_only=True)
class SeriesMetadata:
    """What a file states about one of its series.

    Attributes:
        name: The series' name, or an empty string.
        pixel_size: The size of a stored pixel.
        channel_names: The channels' names, with an empty string for one that has none.
        times_seconds: The time of each time point that states its own, by index.
        interval_seconds: The nominal time between frames.
        has_z_spacing: Whether an ImageJ stack has a slice spacing of its own. ImageJ's Set Scale
            copies the pixel width there, even for a time series.
    """

    name: str = ""
    pixel_size: PixelSize | None = None
    channel_names: tuple[str, ...] = ()
    times_seconds: Mapping[int, float] = field(default_factory=dict)
    interval_seconds: float | None = None
    has_z_spacing: bool = False


def read_series_metadata(tiff: Any, all_series: Sequence[Any]) -> list[SeriesMetadata]:
    """Return the metadata of each `tifffile.TiffPageSeries` in `all_series`."""
    with wrap_decoder_errors():
        ome_xml = tiff.ome_metadata
        ome_images = ElementTree.fromstring(ome_xml).findall("{*}Image") if ome_xml else []
        imagej_metadata = tiff.imagej_metadata
    # tifffile creates no series for an image without pixel data.
    ome_images = [image for image in ome_images if image.find("*/{*}TiffData") is not None]
    results = []
    for index, series in enumerate(all_series):
        with wrap_decoder_errors():
            page = series.keyframe
            resolution = tuple(map(float, page.resolution)) if "XResolution" in page.tags else ()
            resolution_unit = _RESOLUTION_UNITS.get(page.resolutionunit, "")
            description = str(page.description)
            name = str(series.name)
            kind = series.kind
        if kind == "ome" and len(ome_images) == len(all_series):
            metadata = _parse_ome_image(ome_images[index])
        elif imagej_metadata and kind not in ("ome", "mmstack"):
            metadata = _parse_imagej_metadata(imagej_metadata, resolution)
        else:
            metadata = _read_vendor_metadata(series)
        pixel_size = (
            metadata.pixel_size
            or _parse_aperio_pixel_size(description)
            or _convert_resolution(resolution, resolution_unit, resolution_unit)
        )
        results.append(replace(metadata, name=name, pixel_size=pixel_size))
    return results


def _parse_number(value: object) -> float:
    """Convert `value` to a float, which is NaN if it is not a number."""
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def _normalize_unit(unit: object) -> str:
    """Undo ImageJ's escapes, and remove the differences in case, micro sign and plural."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), str(unit))
    text = text.strip().casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    return text.removesuffix("s") if len(text) > 2 else text


def _convert_to_seconds(value: object, unit: object) -> float:
    return _parse_number(value) * _SECONDS_PER_UNIT.get(_normalize_unit(unit), math.nan)


def _convert_to_micrometers(value: object, unit: object) -> float:
    return _parse_number(value) * _MICROMETERS_PER_UNIT.get(_normalize_unit(unit), math.nan)


def _keep_positive(value: float) -> float | None:
    return value if 0 < value < math.inf else None


def _matches_dpi(micrometers: float, dpi_values: Sequence[int], tolerance: float) -> bool:
    dpi = _MICROMETERS_PER_INCH / micrometers
    return any(math.isclose(dpi, value, rel_tol=tolerance) for value in dpi_values)


def _make_pixel_size(x: float, y: float) -> PixelSize | None:
    """Validate a size in micrometers. Converters turn a default dpi into such a size too."""
    if not _keep_positive(x) or _matches_dpi(x, _DEFAULT_DPI, 1e-3):
        return None
    return PixelSize(x, _keep_positive(y) or x)


def _convert_resolution(resolution: Sequence[float], x_unit: str, y_unit: str) -> PixelSize | None:
    """Convert x and y pixels per unit to a pixel size, unless they are a print resolution."""
    if not resolution or not all(map(_keep_positive, resolution)):
        return None
    size = _make_pixel_size(
        _convert_to_micrometers(1 / resolution[0], x_unit),
        _convert_to_micrometers(1 / resolution[1], y_unit),
    )
    micrometers_per_unit = _convert_to_micrometers(1, x_unit)
    if size is None:
        return None
    if micrometers_per_unit == _MICROMETERS_PER_INCH:
        return size if resolution[0] > max(_PRINT_DPI) else None
    # Editors also store a print resolution per centimeter, rounded: 72 dpi becomes 28.
    is_print_size = resolution[0] == 1 or _matches_dpi(size.x, _PRINT_DPI, 0.015)
    return None if micrometers_per_unit == 1e4 and is_print_size else size


def _parse_aperio_pixel_size(description: str) -> PixelSize | None:
    match = re.search(r"\|\s*MPP\s*=([^|]*)", description)
    micrometers = _parse_number(match[1].replace(",", ".")) if match else math.nan
    return _make_pixel_size(micrometers, micrometers)


def _parse_ome_image(image: Element) -> SeriesMetadata:
    """Parse an `Image` element. The OME schema's default units are micrometers and seconds."""
    pixels = next(iter(image.findall("{*}Pixels")), image)
    size_x, size_y = (
        _convert_to_micrometers(pixels.get(key), pixels.get(f"{key}Unit", "um"))
        for key in ("PhysicalSizeX", "PhysicalSizeY")
    )
    times_seconds: dict[int, float] = {}
    for plane in pixels.iterfind("{*}Plane"):
        seconds = _convert_to_seconds(plane.get("DeltaT"), plane.get("DeltaTUnit", "s"))
        index_text = plane.get("TheT", "")
        if math.isfinite(seconds) and index_text.isdecimal():
            index = int(index_text)
            times_seconds[index] = min(seconds, times_seconds.get(index, math.inf))
    interval = _convert_to_seconds(
        pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")
    )
    return SeriesMetadata(
        pixel_size=_make_pixel_size(size_x, size_y),
        channel_names=tuple(
            (channel.get("Name") or channel.get("Fluor") or "").strip()
            for channel in pixels.iterfind("{*}Channel")
        ),
        times_seconds=times_seconds,
        interval_seconds=_keep_positive(interval),
    )


def _parse_imagej_metadata(
    metadata: Mapping[str, Any], resolution: Sequence[float]
) -> SeriesMetadata:
    """Parse ImageJ's description, in whose `unit` the resolution tags are."""
    unit = str(metadata.get("unit", ""))
    interval = _keep_positive(
        _convert_to_seconds(metadata.get("finterval"), metadata.get("tunit", "sec"))
    )
    fps = _keep_positive(_parse_number(metadata.get("fps")))
    if fps and not _keep_positive(_parse_number(metadata.get("finterval"))):
        interval = 1 / fps
    # Slices have labels, and the channel is the fastest axis.
    channel_count = metadata.get("channels")
    labels = metadata.get("Labels")
    has_names = isinstance(channel_count, int) and channel_count > 1 and isinstance(labels, list)
    channel_labels = metadata["Labels"][:channel_count] if has_names else []
    spacing = _keep_positive(abs(_parse_number(metadata.get("spacing"))))
    pixels_per_unit = resolution[0] if resolution else math.nan
    return SeriesMetadata(
        pixel_size=_convert_resolution(resolution, unit, str(metadata.get("yunit", unit))),
        channel_names=tuple(str(label).partition("\n")[0].strip() for label in channel_labels),
        interval_seconds=interval,
        has_z_spacing=spacing is not None
        and not math.isclose(spacing * pixels_per_unit, 1, rel_tol=1e-3),
    )


def _read_vendor_metadata(series: Any) -> SeriesMetadata:
    """Return the coordinates that tifffile finds in LSM, STK, Micro-Manager and slide files."""
    with wrap_decoder_errors():
        if series.kind in ("generic", "shaped", "uniform"):
            return SeriesMetadata()
        coordinates = {axis: values.tolist() for axis, values in series.coords.items()}
        time_unit = series.coord_units.get("T")
        size_x, size_y = series.mpp or (math.nan, math.nan)
    times = [_convert_to_seconds(value, time_unit) for value in coordinates.get("T", ())]
    is_microscopic = size_x < _MICROMETERS_PER_INCH / max(_PRINT_DPI)
    return SeriesMetadata(
        pixel_size=_make_pixel_size(size_x, size_y) if is_microscopic else None,
        channel_names=tuple(name for name in coordinates.get("C", ()) if isinstance(name, str)),
        times_seconds={index: time for index, time in enumerate(times) if math.isfinite(time)},
    )
