"""A YOLO export's configuration: Ultralytics' data.yaml, Darknet's obj.data, or a class list."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from fewparts.datasets.image_lists import make_absolute
from fewparts.datasets.parsing import (
    MalformedDataError,
    convert_field,
    parse_integer,
    read_lines,
    read_text,
    read_yaml,
    wrap_parse_errors,
)
from fewparts.datasets.splits import parse_split_name

CLASS_LIST_NAMES = ("classes.txt", "labels.txt", "_darknet.labels")
MAX_DARKNET_CONFIG_BYTES = 1 << 14  # obj.data has five lines. Larger .data files are model weights.
YAML_NULL_SPELLINGS = ("", "~", "null", "none")  # YAML scalars are read as strings.


class YoloConfigFile(msgspec.Struct):
    """The fixed keys of data.yaml and obj.data. The other keys that matter name splits."""

    path: str = ""
    names: list[str] | dict[str, str] | str | None = None  # A string is the path of a class list.
    nc: Any = None  # The class count in data.yaml.
    classes: Any = None  # The class count in obj.data.
    kpt_shape: Any = UNSET


class SplitSource(NamedTuple):
    """A directory of images, or a text file of image paths, that belongs to a split."""

    split: str
    path: Path


class _SplitSetting(NamedTuple):
    key: str
    split: str
    raw_path: str


@dataclass(frozen=True, kw_only=True)
class YoloConfig:
    """The configuration of one export, with its paths resolved on this machine.

    Attributes:
        root_directory: The export's directory.
        config_paths: The configuration file, followed by its class list if it has one.
        class_names: The names by class index. If None, the indices serve as names.
        class_count: The declared number of classes, if there are no names.
        has_keypoints: Whether `kpt_shape` is set.
        sources: The split directories and lists that exist.
        missing_sources: `key: value` for each split path that does not exist.
        unresolved_root: The value of `path`, if neither it nor any split was found.
    """

    root_directory: Path
    config_paths: tuple[Path, ...] = ()
    class_names: dict[int, str] | None = None
    class_count: int | None = None
    has_keypoints: bool = False
    sources: tuple[SplitSource, ...] = ()
    missing_sources: tuple[str, ...] = ()
    unresolved_root: str = ""

    def get_class_name(self, class_id: float) -> str:
        """Return the name of the class index on a label line."""
        if not class_id.is_integer():
            raise MalformedDataError(f"class {class_id:g} is not an integer")
        if self.class_names is not None:
            if class_id not in self.class_names:
                raise MalformedDataError(
                    f"class {class_id:g} is not in the list of names of {self.config_paths[-1]}"
                )
            return self.class_names[int(class_id)]
        if self.class_count is not None and class_id >= self.class_count:
            raise MalformedDataError(
                f"class {class_id:g} is out of range for the {self.class_count} classes of "
                f"{self.config_paths[0]}"
            )
        return str(int(class_id))


def replace_path_component(directory: Path, old: str, new: str) -> Path:
    """Replace the last component named `old`, as YOLO does to map `images` to `labels`."""
    parts = list(directory.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def is_class_list(path: Path) -> bool:
    """Return whether `path` is named like a text file with one class name per line."""
    return path.suffix.lower() == ".names" or path.name.casefold() in CLASS_LIST_NAMES


def is_config_file(path: Path) -> bool:
    """Return whether `path` has the keys of a data.yaml or an obj.data file."""
    keys = _read_mapping(path).keys()
    return "names" in keys or ("train" in keys and bool(keys & {"nc", "classes"}))


def _read_mapping(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of a YAML or Darknet file; empty for any other file."""
    suffix = path.suffix.lower()
    if suffix == ".data" and path.is_file() and path.stat().st_size < MAX_DARKNET_CONFIG_BYTES:
        assignments = (line.partition("=") for _, line in read_lines(path))
        return {key.strip(): value.strip() for key, _, value in assignments}
    document = read_yaml(path) if suffix in (".yaml", ".yml") else None
    return document if isinstance(document, dict) else {}


def read_yolo_config(path: Path) -> YoloConfig:
    """Read a configuration file or a class list."""
    if is_class_list(path):
        return YoloConfig(
            root_directory=make_absolute(path).parent,
            config_paths=(path,),
            class_names=_read_class_list(path),
        )
    with wrap_parse_errors(path):
        return _parse_config(path, _read_mapping(path))


def _parse_config(path: Path, document: dict[str, Any]) -> YoloConfig:
    config_file = msgspec.convert(document, YoloConfigFile)
    directory = make_absolute(path).parent
    split_settings = list(_iter_split_settings(document))
    raw_root = "" if _is_null(config_file.path) else config_file.path
    root = _resolve_root(directory, raw_root, [setting.raw_path for setting in split_settings])
    if path.suffix.lower() == ".data":
        # Darknet's paths are relative to its working directory, usually the parent of obj.data's.
        base_directories = [directory, directory.parent]
    else:
        base_directories = [root or directory]

    sources = []
    missing_sources = []
    for setting in split_settings:
        if source_path := _resolve_path(setting.raw_path, base_directories):
            sources.append(SplitSource(setting.split, source_path))
        else:
            missing_sources.append(f"{setting.key}: {setting.raw_path}")

    config_paths = [path]
    class_names = None
    class_count = None
    match config_file.names:
        case str(raw_path):
            class_list_path = _resolve_path(raw_path, base_directories)
            if not class_list_path or not class_list_path.is_file():
                raise MalformedDataError(
                    f"names is {raw_path!r}, which is not a file or a list of class names",
                    "correct it",
                )
            class_names = _read_class_list(class_list_path)
            config_paths.append(class_list_path)
        case list(names):
            class_names = dict(enumerate(names))
        case dict(names_by_index):
            class_names = dict(
                sorted(
                    (parse_integer(index, "each key of names"), name)
                    for index, name in names_by_index.items()
                )
            )
        case None:
            raw_count = config_file.nc or config_file.classes
            if isinstance(raw_count, str):
                class_count = parse_integer(raw_count, "nc" if config_file.nc else "classes")

    return YoloConfig(
        root_directory=root or directory,
        config_paths=tuple(config_paths),
        class_names=class_names,
        class_count=class_count,
        has_keypoints=config_file.kpt_shape is not UNSET,
        sources=tuple(sources),
        missing_sources=tuple(missing_sources),
        unresolved_root=raw_root if split_settings and not (root or sources) else "",
    )


def _iter_split_settings(document: dict[str, Any]) -> Iterator[_SplitSetting]:
    """Yield each path under a key that starts with a split name, such as `val` or `train_data`."""
    for key, value in document.items():
        split = parse_split_name(key)
        if split and parse_split_name(key.partition("_")[0]):
            raw_paths = convert_field(value, str | list[str] | dict[str, Any], key)
            for raw_path in [raw_paths] if isinstance(raw_paths, str) else raw_paths:
                if not _is_null(raw_path):
                    yield _SplitSetting(key, split, raw_path)


def _is_null(value: str) -> bool:
    return value.casefold() in YAML_NULL_SPELLINGS


def _read_class_list(path: Path) -> dict[int, str]:
    """Return the non-blank lines of `path` by class index."""
    return dict(enumerate(filter(None, map(str.strip, read_text(path).split("\n")))))


def _to_posix_path(raw_path: str) -> PurePosixPath:
    return PurePosixPath(raw_path.replace("\\", "/"))


def _list_trailing_subpaths(path: PurePosixPath) -> list[PurePosixPath]:
    """Return a/b/c, b/c and c for /a/b/c, whose first components may be another machine's."""
    parts = [part for part in path.parts if part not in ("..", path.anchor)]
    return [PurePosixPath(*parts[start:]) for start in range(len(parts))]


def _is_existing_split_path(path: Path) -> bool:
    """Return whether `path` or its `labels` counterpart exists. An export may lack its images."""
    return any(map(os.path.exists, (path, replace_path_component(path, "images", "labels"))))


def _resolve_root(directory: Path, raw_root: str, raw_split_paths: Iterable[str]) -> Path | None:
    """Return the directory that the `path` key refers to, preferring one that contains a split.

    Ultralytics resolves `path` against its `datasets` directory or the working directory.
    """
    if not raw_root:
        return directory
    root = _to_posix_path(raw_root)
    split_paths = [path for path in map(_to_posix_path, raw_split_paths) if not path.is_absolute()]
    bases = (directory, directory / "datasets", directory.parent, directory.parent / "datasets")
    candidates = [base / root for base in bases]
    candidates += [directory / subpath for subpath in _list_trailing_subpaths(root)]
    for candidate in map(make_absolute, (*candidates, directory, Path(root))):
        if any(_is_existing_split_path(candidate / split_path) for split_path in split_paths):
            return candidate
    return next(filter(os.path.isdir, map(make_absolute, candidates)), None)


def _resolve_path(raw_path: str, base_directories: list[Path]) -> Path | None:
    """Return the first match of `raw_path` in any base, or of a trailing subpath in the first."""
    path = _to_posix_path(raw_path)
    subpaths = _list_trailing_subpaths(path)
    # Roboflow writes ../train/images for the directory train/images next to data.yaml.
    variants = [*subpaths[:1], path, *subpaths[1:]] if ".." in path.parts else [path, *subpaths]
    candidates = [
        base / variant
        for variant in variants
        for base in (base_directories if variant == path else base_directories[:1])
    ]
    return next(filter(_is_existing_split_path, map(make_absolute, candidates)), None)
