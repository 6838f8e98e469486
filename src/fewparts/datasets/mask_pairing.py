"""Pair mask files with their images, by the naming conventions of segmentation datasets.

Names only suggest a pairing. `formats.instance_masks` confirms it from the masks' pixels.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fewparts.datasets.image_resolver import IMAGE_DIRECTORY_NAMES, normalize_stem
from fewparts.datasets.splits import tokenize_name
from fewparts.images.reading import is_image_file
from fewparts.io.discovery import list_files

MASK_WORDS = (
    *("mask", "masks", "label", "labels", "lbl", "instance", "instances", "gt", "groundtruth"),
    *("truth", "seg", "segmentation", "segmentations", "annotation", "annotations"),
)
IMAGE_WORDS = (*IMAGE_DIRECTORY_NAMES, "raw")
_ROLE_WORDS = frozenset((*MASK_WORDS, *IMAGE_WORDS, "ground"))
# Cellpose names a mask NAME_masks or NAME_cp_masks, and allows a further suffix such as a year.
_MASK_SUFFIX_PATTERN = re.compile(rf"[-_. ](cp_)?({'|'.join(MASK_WORDS)})(_\d{{4}})?$")
_IMAGE_SUFFIX_PATTERN = re.compile(rf"[-_. ]({'|'.join(IMAGE_WORDS)})$")
_CELLPOSE_OUTPUT_PATTERN = re.compile(r"_(flows|dp|cp_output|outlines)$")


@dataclass(frozen=True, kw_only=True)
class MaskPairing:
    """One way to divide files into masks and images.

    Attributes:
        masks_by_image: The mask files of each image that has any. Several masks hold one object
            each, as in the Data Science Bowl's layout.
        unpaired_masks: The masks with no image.
        unpaired_images: The images with no mask.
        has_named_masks: Whether the masks' paths say that they are masks.
        has_named_images: Whether the other files cannot be the crops of a class.
    """

    masks_by_image: dict[Path, list[Path]]
    unpaired_masks: list[Path]
    unpaired_images: list[Path]
    has_named_masks: bool
    has_named_images: bool


def iter_mask_pairings(
    directory: Path, paths: Sequence[Path], image_directory: Path | None
) -> Iterator[MaskPairing]:
    """Yield the plausible pairings of the image files `paths` in `directory`, likeliest first.

    If `directory` holds only masks, their images are in `image_directory`, or else in a sibling
    directory: `images` beside `masks`, or `train` beside `masks-train`.
    """
    paths = [
        path for path in paths if not _CELLPOSE_OUTPUT_PATTERN.search(normalize_stem(path.name))
    ]
    masks = [path for path in paths if _has_mask_name(path.relative_to(directory))]
    if image_directory is not None:
        external_paths = [*filter(is_image_file, list_files(image_directory))]
        masks = masks or [path for path in paths if not path.is_relative_to(image_directory)]
        yield _pair_files(masks, external_paths, has_named_masks=True)
    elif masks and len(masks) < len(paths):
        yield _pair_files(masks, paths, has_named_masks=True)
    else:
        if masks or _has_word(directory.resolve().name, MASK_WORDS):
            yield _pair_files(paths, _list_sibling_images(directory), has_named_masks=True)
        directory_names = {path.parent.name for path in paths}
        if len(directory_names) == 2:
            for name in sorted(directory_names):
                masks = [path for path in paths if path.parent.name == name]
                yield _pair_files(masks, paths, has_named_masks=False)


def _has_word(name: str, words: Sequence[str]) -> bool:
    return not set(words).isdisjoint(tokenize_name(name))


def _has_mask_name(relative_path: Path) -> bool:
    if _MASK_SUFFIX_PATTERN.search(normalize_stem(relative_path.name)):
        return True
    return any(_has_word(name, MASK_WORDS) for name in relative_path.parent.parts)


def _get_directory_key(directory: Path) -> tuple[str, ...]:
    """Return the words of a path that do not say whether it holds masks or images."""
    words = (word for name in directory.absolute().parts for word in tokenize_name(name))
    return tuple(word for word in words if word not in _ROLE_WORDS)


def _get_stem_key(path: Path) -> str:
    stem = normalize_stem(path.name)
    return _IMAGE_SUFFIX_PATTERN.sub("", _MASK_SUFFIX_PATTERN.sub("", stem))


def _list_sibling_images(directory: Path) -> list[Path]:
    directory = directory.resolve()
    return [
        path
        for sibling in sorted(directory.parent.iterdir())
        if sibling.is_dir()
        and not _has_word(sibling.name, MASK_WORDS)
        and _get_directory_key(sibling) == _get_directory_key(directory)
        for path in filter(is_image_file, list_files(sibling))
    ]


def _pair_files(
    masks: Sequence[Path], paths: Sequence[Path], *, has_named_masks: bool
) -> MaskPairing:
    """Find the image of each mask among the `paths` that are not masks themselves."""
    mask_set = set(masks)
    images = [path for path in paths if path not in mask_set]
    directory_keys = {
        directory: _get_directory_key(directory)
        for directory in {path.parent for path in (*masks, *images)}
    }
    images_by_key: dict[object, list[Path]] = defaultdict(list)

    def list_keys(path: Path) -> list[object]:
        """Return the keys by which a mask finds its image, most specific first."""
        stem = _get_stem_key(path)
        return [(directory_keys[path.parent], stem), (path.parent.parent, stem), stem]

    for image in images:
        for key in list_keys(image):
            images_by_key[key].append(image)
        if _has_word(image.parent.name, IMAGE_WORDS):
            images_by_key[image.parent.parent].append(image)

    masks_by_image: dict[Path, list[Path]] = defaultdict(list)
    unpaired_masks = []
    for mask in masks:
        # The last key serves ID/masks/*.png, where ID/images has a single file named ID.
        keys = [*list_keys(mask), mask.parent.parent]
        matches = next((images_by_key[key] for key in keys if key in images_by_key), [])
        is_paired = len(matches) == 1 and (
            _get_stem_key(matches[0]) in (_get_stem_key(mask), mask.parent.parent.name.casefold())
        )
        if is_paired:
            masks_by_image[matches[0]].append(mask)
        else:
            unpaired_masks.append(mask)
    mask_directories = {mask.parent for mask in masks}
    return MaskPairing(
        masks_by_image=dict(masks_by_image),
        unpaired_masks=unpaired_masks,
        unpaired_images=[image for image in images if image not in masks_by_image],
        has_named_masks=has_named_masks,
        has_named_images=bool(images)
        and all(
            directory in mask_directories or _has_word(directory.name, IMAGE_WORDS)
            for directory in {image.parent for image in images}
        ),
    )
