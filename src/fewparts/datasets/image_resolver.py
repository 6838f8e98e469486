"""Find the image file that a label file refers to, even by a path from another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

from fewparts.datasets.annotations import ImageRecord
from fewparts.datasets.splits import find_split_word, infer_sibling_splits, parse_split_name
from fewparts.images.reading import IMAGE_SUFFIXES, is_image_file
from fewparts.io.discovery import filter_files, is_rendered_output, is_system_file

IMAGE_DIRECTORY_NAMES = ("images", "image", "img", "imgs", "jpegimages")
MAX_PARENT_LEVELS = 3  # Enough to get from labels/train/x to the parent of images/.
# Label Studio prefixes an upload with eight hex digits. A date is part of the original name.
UPLOAD_PREFIX_PATTERN = re.compile(r"^(?!20\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)")

# Maps a path to the components by which it is compared, most significant first.
type _KeyFunction = Callable[[Path], Sequence[str | None]]


class AmbiguousImageError(Exception):
    """Several files match an image name equally well."""


def normalize_name(name: str) -> str:
    """Return `name` case-folded, in NFC form, and with each run of whitespace as one space."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def normalize_stem(path: str) -> str:
    """Return the normalized file name in `path`, without its suffix if that is an image's."""
    name = normalize_name(path.replace("\\", "/").rpartition("/")[2])
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and dot + suffix in IMAGE_SUFFIXES else name


def _to_upload_stem(file_name: str) -> str:
    """Return the stem as Label Studio stores it: spaces as `_`, and no other special characters."""
    return re.sub(r"[^-\w.]", "", normalize_stem(file_name).replace(" ", "_"))


def _list_components_reversed(directory: PurePath) -> list[str]:
    return [normalize_name(part) for part in reversed(directory.parts)]


def _get_reversed_directory_key(path: Path) -> Sequence[str]:
    return _list_components_reversed(path.absolute().parent)


def _get_split_key(path: Path) -> Sequence[str | None]:
    return [find_split_word(path.parent.name) or find_split_word(path.parent.parent.name)]


def _get_file_name_key(path: Path) -> Sequence[str]:
    return [normalize_name(path.name)]


class _PathTrie:
    """Files with the same stem, in a trie that is built lazily for each key function.

    Every directory of an export may have a file of that stem, and a linear search for each record
    would take quadratic time.
    """

    def __init__(self) -> None:
        self.paths: list[Path] = []
        self._children: dict[tuple[_KeyFunction, int], dict[str | None, _PathTrie]] = {}

    def find_longest_prefix(self, key_function: _KeyFunction, target: Iterable[str]) -> _PathTrie:
        """Return the node of the paths whose key has the longest common prefix with `target`."""
        node = self
        for depth, component in enumerate(target):
            if len(node.paths) < 2:
                break
            children = node._get_children(key_function, depth)
            if component not in children:
                break
            node = children[component]
        return node

    def _get_children(self, key_function: _KeyFunction, depth: int) -> dict[str | None, _PathTrie]:
        if (key_function, depth) not in self._children:
            children: dict[str | None, _PathTrie] = defaultdict(_PathTrie)
            for path in self.paths:
                key = key_function(path)
                children[key[depth] if depth < len(key) else None].paths.append(path)
            self._children[key_function, depth] = children
        return self._children[key_function, depth]


class _StemIndex:
    """Image files by their normalized stem."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = list(paths)
        self._by_stem = self._group_paths(normalize_stem)

    def _group_paths(self, get_stem: Callable[[str], str]) -> dict[str, _PathTrie]:
        groups: dict[str, _PathTrie] = defaultdict(_PathTrie)
        for path in self.paths:
            groups[get_stem(path.name)].paths.append(path)
        return groups

    @cached_property
    def _by_upload_stem(self) -> dict[str, _PathTrie]:
        return self._group_paths(_to_upload_stem)

    def find_candidates(self, reference: PurePosixPath) -> _PathTrie | None:
        """Return the files with the stem of `reference`: as is, URL-decoded, or before upload."""
        stem = normalize_stem(reference.name)
        if stem in self._by_stem:
            return self._by_stem[stem]
        decoded_stem = normalize_stem(unquote(stem))
        if decoded_stem in self._by_stem:
            return self._by_stem[decoded_stem]
        if UPLOAD_PREFIX_PATTERN.match(stem) or "upload" in reference.parts:
            original_stem = UPLOAD_PREFIX_PATTERN.sub("", decoded_stem)
            return self._by_stem.get(original_stem) or self._by_upload_stem.get(original_stem)
        return None


class ImageResolver:
    """Resolves the image names in label files to files on this machine.

    Directories are scanned only if a name is not a valid path, or if `list_images` is called.

    Attributes:
        warnings: One-line messages about the files that the scan skipped.
    """

    def __init__(self, root_directory: Path, image_directory: Path | None) -> None:
        """Search `image_directory` if given, else `root_directory` and nearby image directories."""
        self.warnings: list[str] = []
        self._root_directory = root_directory
        self._image_directory = image_directory
        self._directory_indexes: dict[Path, _StemIndex] = {}
        self._real_directories: dict[Path, Path] = {}

    def list_images(self) -> list[Path]:
        """Return all image files in the searched directories."""
        return self._global_index.paths

    def resolve_parent_links(self, path: Path) -> Path:
        """Return `path` with the symbolic links among its directories, but not itself, resolved."""
        if path.parent not in self._real_directories:
            self._real_directories[path.parent] = path.parent.resolve()
        return self._real_directories[path.parent] / path.name

    def find_image(self, record: ImageRecord) -> Path | None:
        """Return the image file of `record`, or None if there is none.

        Raises:
            AmbiguousImageError: Several files match equally well, and `record` embeds no image.
        """
        if self._image_directory:
            base_directories: Sequence[Path] = (self._image_directory,)
        else:
            base_directories = record.base_directories or (record.label_path.parent,)
        for name in (record.image_name, *record.aliases):
            reference = PurePosixPath(name.strip().replace("\\", "/"))
            if self._image_directory and reference.is_absolute():
                reference = reference.relative_to(reference.anchor)
            for base_directory in base_directories:
                if (path := base_directory / reference).is_file():
                    return path
            index = self._select_index(base_directories[0], reference)
            if candidates := index.find_candidates(reference):
                return self._select_candidate(candidates, reference, record)
        # Programs write image paths relative to the working directory, wherever the labels go.
        path = Path(record.image_name)
        if not self._image_directory and path.parent.name and path.is_file():
            return path
        return None

    def _select_index(self, base_directory: Path, reference: PurePosixPath) -> _StemIndex:
        """Return the index of the directory in `reference` if it has images, else the global one.

        If that directory exists, a file of the same name elsewhere is a different image.
        """
        if not reference.parent.name:
            return self._global_index
        directory = base_directory / reference.parent
        if directory not in self._directory_indexes:
            is_readable = directory.is_dir() and os.access(directory, os.R_OK)
            self._directory_indexes[directory] = _StemIndex(
                path
                for path in (sorted(directory.iterdir()) if is_readable else ())
                if is_image_file(path)
                and not is_system_file(path.name)
                and not is_rendered_output(path)
            )
        index = self._directory_indexes[directory]
        return index if index.paths else self._global_index

    @cached_property
    def _global_index(self) -> _StemIndex:
        paths = self._scan_directory(self._image_directory or self._root_directory)
        if not paths and not self._image_directory:
            paths = self._scan_parent_directories()
        return _StemIndex(paths)

    def _scan_directory(self, directory: Path) -> list[Path]:
        paths, warnings = filter_files(directory, is_image_file, "images")
        self.warnings += warnings
        return paths

    def _scan_parent_directories(self) -> list[Path]:
        """Return the images in the image directories of the nearest parent that has any.

        In the immediate parent, loose images and split directories count too: COCO has
        annotations/ next to train2017/.
        """
        for level, parent in enumerate(self._root_directory.resolve().parents[:MAX_PARENT_LEVELS]):
            children = sorted(parent.iterdir()) if os.access(parent, os.R_OK) else []
            sibling_names = set()
            if level == 0:
                sibling_names = {child.name for child in children if not is_system_file(child.name)}
            splits = infer_sibling_splits(sibling_names)
            paths = []
            for child in children:
                has_images = child.name.casefold() in IMAGE_DIRECTORY_NAMES or child.name in splits
                if has_images and child.is_dir():
                    paths += self._scan_directory(child)
                if child.name in sibling_names and is_image_file(child):
                    paths.append(child)
            if paths:
                return paths
        return []

    def _select_candidate(
        self, candidates: _PathTrie, reference: PurePosixPath, record: ImageRecord
    ) -> Path | None:
        """Narrow files with the same stem down to one, by criteria in decreasing priority."""
        if len(candidates.paths) > 1:
            reference_directories = _list_components_reversed(reference.parent)
            label_directory = self.resolve_parent_links(record.label_path).parent
            split = parse_split_name(reference.parent.name) or min(record.splits, default="")
            criteria: list[tuple[_KeyFunction, Sequence[str]]] = [
                # The same last directories as in the label file's reference.
                (_get_reversed_directory_key, reference_directories),
                # The same split.
                (_get_split_key, [split]),
                # The nearest common ancestor with the label file.
                (self._get_real_directory_key, label_directory.parts),
                # The same last directories as the label file: labels/day and images/day.
                (_get_reversed_directory_key, _list_components_reversed(label_directory)),
                # The directory name that the format declares.
                (
                    _get_reversed_directory_key,
                    [*reference_directories, normalize_name(record.directory_name)],
                ),
                # The same suffix.
                (_get_file_name_key, [normalize_name(reference.name)]),
            ]
            for key_function, target in criteria:
                candidates = candidates.find_longest_prefix(key_function, target)
        if len(candidates.paths) == 1:
            return candidates.paths[0]
        if record.load_embedded_image:
            return None
        raise AmbiguousImageError(f"both {candidates.paths[0]} and {candidates.paths[1]} match")

    def _get_real_directory_key(self, path: Path) -> Sequence[str]:
        return self.resolve_parent_links(path).parent.parts
