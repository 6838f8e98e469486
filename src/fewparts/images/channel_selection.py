"""Resolve a channel's number or name, and extract it from decoded pixels."""

import re
from collections.abc import Sequence

import numpy as np

from fewparts.errors import InputError
from fewparts.images.references import ChannelKey
from fewparts.kernels.arrays import Array
from fewparts.utils.text import escape_control_characters, format_count, format_truncated_list

_COLOR_NAMES = ("red", "green", "blue")


def find_channel_index(
    image_name: object, channel: ChannelKey, channel_count: int, channel_names: Sequence[str]
) -> int:
    """Return the index, from 0, of the channel that has the number or name `channel`.

    A number above `channel_count` may be a name too, as the wavelength 488 is.

    Raises:
        InputError: No channel matches, or several do.
    """
    text = str(channel)
    if text.isdecimal() and 0 < int(text) <= channel_count:
        return int(text) - 1
    indices = _match_channel_names(text, channel_names)
    if len(indices) == 1:
        return indices[0]
    listed_names = f" ({format_channel_names(channel_names)})" if channel_names else ""
    problem = "several match" if indices else "it has no channel"
    hint = f"choose 1 to {channel_count} with --channel" if channel_count > 1 else "omit --channel"
    raise InputError(
        f"{image_name}: it has {format_count(channel_count, 'channel')}{listed_names}, so "
        f"{problem} {escape_control_characters(text)}; {hint}"
    )


def format_channel_names(channel_names: Sequence[str]) -> str:
    """List the names for a one-line message."""
    return escape_control_characters(format_truncated_list([name or "?" for name in channel_names]))


def _match_channel_names(text: str, channel_names: Sequence[str]) -> list[int]:
    """Return the exact matches, else those in another case, else those with `text` as a word."""
    word = re.escape(text)
    for pattern in (word, f"(?i){word}", rf"(?is)(.*[\W_])?{word}([\W_].*)?"):
        indices = [index for index, name in enumerate(channel_names) if re.fullmatch(pattern, name)]
        if indices and text:
            return indices
    return []


def select_component(
    image_name: object,
    pixels: Array,
    channel: ChannelKey,
    channel_names: Sequence[str] = (),
    *,
    is_default: bool,
) -> Array:
    """Extract `channel` from an image whose file has no separate channels.

    Args:
        image_name: The image's name, for error messages.
        pixels: (height, width) or (height, width, component_count) pixels.
        channel: A color component, or the name of the whole image.
        channel_names: The name of the whole image, if its metadata has one.
        is_default: Whether `channel` is a model's default and not the user's choice. A gray image
            is then taken to be that channel, exported alone, unless it has another name.

    Raises:
        InputError: The image has no such channel.
    """
    is_name = not str(channel).isdecimal()
    if is_name and _match_channel_names(str(channel), channel_names):
        return pixels
    components = np.atleast_3d(pixels)
    component_count = components.shape[2]
    is_color = component_count >= 3
    if is_default and not (is_name and channel_names):
        if not is_color:
            return pixels
        if all(np.array_equal(components[..., 0], components[..., i]) for i in (1, 2)):
            return components[..., 0]
    names = _COLOR_NAMES if is_color else channel_names
    return components[..., find_channel_index(image_name, channel, component_count, names)]
