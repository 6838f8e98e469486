"""Read a labeled dataset in any supported format."""

from dataclasses import replace
from pathlib import Path

from fewparts.datasets.alignment import build_detection_dataset
from fewparts.datasets.annotations import ParsedAnnotations
from fewparts.datasets.channels import select_channel
from fewparts.datasets.class_directories import read_class_directories
from fewparts.datasets.discovery import discover_annotations
from fewparts.datasets.image_resolver import AmbiguousImageError, ImageResolver, normalize_stem
from fewparts.datasets.messages import format_warnings
from fewparts.datasets.splits import select_split
from fewparts.datasets.types import ClassificationDataset, Dataset, DetectionDataset
from fewparts.errors import InputError, check_choice
from fewparts.io.files import PathLike

VOC_MASK_DIRECTORIES = ("SegmentationClass", "SegmentationObject")  # Their images are labels.


def read_labels(
    data: PathLike,
    images: PathLike | None = None,
    split: str = "all",
    channel: int | str | None = None,
) -> DetectionDataset | ClassificationDataset:
    """Read a labeled dataset, detecting its format from the content.

    The formats are COCO, YOLO, Pascal VOC, CVAT, LabelMe, Label Studio, dlib, OpenCV, CSV, instance
    masks and class directories. The labeled images are located, but only their headers are read.

    Args:
        data: A label file, the directory of an export, or a directory with one subdirectory of
            crops for each class.
        images: The directory that contains the images. By default, they are searched for near
            the labels.
        split: `train` for the training split, `test` for the test split (or the validation split
            if there is none), or `all`. A dataset with no splits is returned whole.
        channel: The only channel of each image to use, counted from 1. By default, images are
            read as gray or RGB, and a multichannel TIFF as its first channel.

    Returns:
        A `ClassificationDataset` for class directories, and otherwise a `DetectionDataset`. Its
        `problems` lists the labels and images that were skipped.

    Raises:
        InputError: `data` is missing, malformed, ambiguous or in an unsupported format, it has no
            training split although one is requested, or `images` or `split` is invalid.
    """
    check_choice("split", split, ("train", "test", "all"))
    if images is not None and not Path(images).is_dir():
        raise InputError(f"{images}: no such directory; give the directory that has the images")
    return _read_dataset(Path(data), Path(images) if images else None, split, channel)


def _read_dataset(
    path: Path, image_directory: Path | None, split: str, channel: int | str | None
) -> Dataset:
    discovered = discover_annotations(path, image_directory)
    if discovered is None:
        return select_channel(read_class_directories(path, split), channel)
    label_format, parsed = discovered
    if not parsed.records and parsed.is_labeling_project:
        raise InputError(
            f"{path}: no image is finished yet; open it with fewparts label, and press Done on one"
        )
    if not parsed.records:
        raise InputError(f"{path}: it lists no images; export the labels again")
    root_directory = parsed.root_directory or (path if path.is_dir() else path.parent)
    resolver = ImageResolver(root_directory, image_directory)
    is_whole_export = path.is_dir() or parsed.root_directory is not None
    if is_whole_export:
        # This scan also finds the files in unsupported image formats, for `resolver.warnings`.
        image_paths = resolver.list_images()
        if image_paths and label_format.has_file_per_image:
            parsed.warnings += format_warnings(
                "images with no label file, left out (an empty label file makes one background)",
                _find_images_without_labels(image_paths, parsed, resolver),
            )

    indices, split_warnings = select_split(
        [record.splits for record in parsed.records],
        [record.image_name for record in parsed.records],
        split,
        path,
    )
    parsed.records = [parsed.records[index] for index in indices]
    parsed.warnings += split_warnings
    dataset = build_detection_dataset(label_format.value, path, parsed, resolver)
    # The other files near a single label file matter only if one of its images is missing.
    if is_whole_export or any(image.image is None for image in dataset.frames):
        dataset = replace(dataset, problems=(*dataset.problems, *resolver.warnings))
    return select_channel(dataset, parsed.channel if channel is None else channel)


def _find_images_without_labels(
    image_paths: list[Path], parsed: ParsedAnnotations, resolver: ImageResolver
) -> list[Path]:
    labeled_paths = set()
    # These have a label file that is excluded or unresolved, which gets its own warning.
    reported_stems = {normalize_stem(path.stem) for path in parsed.excluded_paths}
    for record in parsed.records:
        try:
            image_path = resolver.find_image(record)
        except AmbiguousImageError:
            image_path = None
        if image_path:
            labeled_paths.add(resolver.resolve_parent_links(image_path))
        else:
            reported_stems.add(normalize_stem(record.image_name))
    return [
        path
        for path in image_paths
        if resolver.resolve_parent_links(path) not in labeled_paths
        and normalize_stem(path.name) not in reported_stems
        and path.parent.name not in VOC_MASK_DIRECTORIES
    ]
