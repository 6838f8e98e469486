"""References to an image in a file, and the options that say how to read it."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fewparts.errors import InputError
from fewparts.io.files import PathLike

type ChannelKey = int | str  # A channel's number, counted from 1, or its name.
type ValueRange = tuple[float, float]


@dataclass(frozen=True)
class ReadOptions:
    """How stored pixels become a model's input.

    Attributes:
        channel: The channel to read. `None` reads the first, or all colors of a color image.
        value_range: The stored values that map to the gray levels 0 and 255. `None` stretches each
            image by its own range. 8-bit pixels are never changed.
        fallback_channel_number: Stands in for a `channel` name in an image that names no channels.
    """

    channel: ChannelKey | None = None
    value_range: ValueRange | None = None
    fallback_channel_number: int | None = None

    def __post_init__(self) -> None:
        if self.value_range is not None:
            low, high = self.value_range
            if not -math.inf < low < high < math.inf:
                raise InputError(
                    f"value_range must be finite and ascending, got {self.value_range}"
                )

    def with_defaults(self, defaults: ReadOptions) -> ReadOptions:
        """Return these options, with each field that is `None` taken from `defaults`."""
        channel_options = defaults if self.channel is None else self
        return replace(channel_options, value_range=self.value_range or defaults.value_range)

    def get_channel(self, channel_names: Sequence[str] = ()) -> ChannelKey | None:
        """Return the channel to look up in an image that has these `channel_names`."""
        if channel_names or self.channel is None:
            return self.channel
        return self.fallback_channel_number or self.channel


DEFAULT_READ_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class ImageReference:
    """One image in a file, and how to read it. It is accepted wherever the path of an image is.

    Attributes:
        path: The image file.
        options: How to read the image.
        series_index: The series, counted from 0, of a file that has several. `None` is the first.
        frame_index: The time point, counted from 0. `None` is the first.
    """

    path: PathLike
    options: ReadOptions = DEFAULT_READ_OPTIONS
    series_index: int | None = None
    frame_index: int | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        suffix = "" if self.series_index is None else f"#{self.series_index + 1}"
        return os.fspath(self.path) + suffix


@dataclass(frozen=True)
class Channel:
    """One channel of an image file. It is accepted wherever the path of an image is.

    Attributes:
        path: The image file.
        number: The channel, counted from 1, or its name in the file's metadata. In a color image,
            1 to 3 are red, green and blue. `None` reads the file as its path alone would.
    """

    path: PathLike
    number: ChannelKey | None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return str(self.path)


def make_reference(image: PathLike) -> ImageReference:
    """Convert a path or a `Channel` to the equivalent `ImageReference`."""
    if isinstance(image, ImageReference):
        return image
    if not isinstance(image, Channel):
        return ImageReference(image)
    inner = make_reference(image.path)
    options = ReadOptions(image.number).with_defaults(inner.options)
    return replace(inner, options=options)


def parse_channel(text: str) -> ChannelKey:
    """Convert the value of `--channel` to a number if it is one, and otherwise to a name.

    Raises:
        InputError: `text` is empty, or is a number below 1.
    """
    text = text.strip()
    is_number = text.removeprefix("-").isdecimal()
    if not text or (is_number and int(text) < 1):
        raise InputError(f"channel must be a name or a number from 1, got {text!r}")
    return int(text) if is_number else text
