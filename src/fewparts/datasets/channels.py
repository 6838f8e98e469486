"""Set how a dataset's images are read, and warn about TIFF content that is not read."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fewparts.datasets.messages import format_warnings
from fewparts.datasets.types import ClassificationDataset, Dataset
from fewparts.errors import InputError
from fewparts.images.channel_selection import find_channel_index
from fewparts.images.reading import ImageLike, bind_read_options, describe_unread_data, open_image
from fewparts.images.references import ChannelKey, ImageReference, ReadOptions, make_reference
from fewparts.images.signatures import has_tiff_signature


class _ChannelIdentity(NamedTuple):
    """The number of a file's selected channel, and its name if that identifies it."""

    number: int | None = None
    name: str | None = None


def select_channel(dataset: Dataset, channel: ChannelKey | None) -> Dataset:
    """Return `dataset` with each image path replaced by a reference to `channel`.

    If `channel` is None, the paths stay, so that a model's own channel can apply to them later.
    """
    paths_by_warning: dict[str, list[Path]] = defaultdict(list)

    def select_image_channel(image: ImageLike) -> ImageLike:
        if not isinstance(image, os.PathLike):
            return image
        if isinstance(image, Path) and has_tiff_signature(image):
            # An unreadable file is reported when it is decoded.
            with contextlib.suppress(InputError), open_image(image) as header:
                if warning := describe_unread_data(
                    header, channel, first_frame_only=True, first_series_only=True
                ):
                    paths_by_warning[warning].append(image)
        return bind_read_options(image, ReadOptions(channel))

    dataset = _map_images(dataset, select_image_channel)
    warnings = list(dataset.problems)
    for description, paths in paths_by_warning.items():
        warnings += format_warnings(description, paths)
    return replace(dataset, problems=tuple(warnings))


def apply_read_options[D: Dataset](dataset: D, options: ReadOptions) -> D:
    """Return `dataset` with `options` bound to each image that has none of its own."""
    return _map_images(dataset, lambda image: bind_read_options(image, options))


def get_dataset_channel(dataset: Dataset) -> ChannelKey | None:
    """Return the channel that all images of `dataset` select, for a model to store.

    A number is replaced by the channel's name if all files agree on it, because later files may
    have their channels in another order.
    """
    references = _list_references(dataset)
    channel = _find_common_value(reference.options.channel for reference in references)
    if isinstance(channel, str):
        return channel
    return _find_common_value(_identify_channel(ref).name for ref in references) or channel


def get_dataset_channel_number(dataset: Dataset) -> int | None:
    """Return the number that the selected channel has in every file of `dataset`, if they agree."""
    return _find_common_value(_identify_channel(ref).number for ref in _list_references(dataset))


def _find_common_value[T](values: Iterable[T]) -> T | None:
    """Return the value that all items have, or `None` as soon as one differs or is `None`."""
    common_value = None
    for value in values:
        if value is None or common_value not in (None, value):
            return None
        common_value = value
    return common_value


def _identify_channel(reference: ImageReference) -> _ChannelIdentity:
    channel = reference.options.channel
    if channel is None:
        return _ChannelIdentity()
    with contextlib.suppress(InputError), open_image(reference, prefer_time=True) as header:
        if len(names := header.channel_names) > 1:
            index = find_channel_index(reference, channel, len(names), names)
            is_unique_name = names.count(names[index]) == 1 and not names[index].isdecimal()
            return _ChannelIdentity(index + 1, (names[index] or None) if is_unique_name else None)
    return _ChannelIdentity(channel if isinstance(channel, int) else None)


def _list_references(dataset: Dataset) -> list[ImageReference]:
    images: Iterable[ImageLike | None]
    if isinstance(dataset, ClassificationDataset):
        images = dataset.images
    else:
        images = (annotated.image for annotated in dataset.frames)
    return [make_reference(image) for image in images if isinstance(image, os.PathLike)]


def _map_images[D: Dataset](dataset: D, transform: Callable[[ImageLike], ImageLike]) -> D:
    if isinstance(dataset, ClassificationDataset):
        return replace(dataset, images=tuple(map(transform, dataset.images)))
    frames = tuple(
        annotated
        if annotated.image is None
        else replace(annotated, image=transform(annotated.image))
        for annotated in dataset.frames
    )
    return replace(dataset, frames=frames)
