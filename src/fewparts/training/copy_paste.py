"""Convert between dataset types: extract the crops of boxes, or paste crops onto backgrounds.

Copy-paste synthesis lets a classification dataset with a background class train a detector.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from fewparts.datasets.types import (
    BACKGROUND_CLASS,
    AnnotatedImage,
    ClassificationDataset,
    Dataset,
    DetectionDataset,
)
from fewparts.errors import InputError
from fewparts.images.reading import ImageLike, read_image
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import find_max_iou, get_box_areas

COPY_PASTE_FORMAT = "collage"
# If the median box covers at least this fraction of its image, the images are crops.
MIN_CROP_AREA_FRACTION = 0.7

# Synthetic images.
IMAGE_COUNT_RANGE = (40, 200)
CROPS_PER_IMAGE = 8  # Sets the number of images.
PASTE_ATTEMPTS_PER_IMAGE = 10  # Higher, because a crop is skipped if it finds no free position.
SIZE_SAMPLE_COUNT = 32  # The crops that are decoded to estimate the median size.
CANVAS_TO_OBJECT_SIZE_RATIO = 4
MIN_CANVAS_SIZE_PIXELS = 320
CANVAS_WIDTH_FACTOR = 1.25
CANVAS_COLOR = (128, 128, 128)

# Objects. Larger crops are downscaled to this size, so that the detector finds small objects too.
MAX_OBJECT_SIZE_PIXELS = 64
MIN_OBJECT_SIZE_PIXELS = 2
OBJECT_LOG_SCALE_RANGE = (-0.1, 0.3)
POSITION_CANDIDATE_COUNT = 30

# Background tiles.
MAX_BACKGROUNDS_PER_IMAGE = 16
TILE_LOG_SCALE_RANGE = (-0.4, 0.7)
MIN_TILE_SIZE_PIXELS = 8
MAX_TILE_FRACTION = 0.7  # Of the canvas's width and height.
MAX_ROW_OFFSET_PIXELS = 8

# A pasted patch fades out over this fraction of its size, so that no seam reveals an object.
BLEND_MARGIN_FRACTION = 0.15
MAX_BLEND_MARGIN_PIXELS = 12


def extract_crops(dataset: DetectionDataset) -> ClassificationDataset:
    """Return a classification dataset with the pixels of every labeled box.

    Raises:
        InputError: No image that was found has a box.
    """
    crops = []
    class_ids = []
    names = []
    for annotated in dataset.get_resolved_images():
        if annotated.image is None or not len(annotated.boxes):
            continue
        pixels = read_image(annotated.image)
        boxes = np.hstack([np.floor(annotated.boxes[:, :2]), np.ceil(annotated.boxes[:, 2:])])
        for box_number, (x1, y1, x2, y2) in enumerate(boxes.astype(int), 1):
            crops.append(pixels[y1:y2, x1:x2].copy())
            names.append(f"{annotated.name}, box {box_number}")
        class_ids += annotated.class_ids.tolist()
    if not crops:
        raise InputError(f"{dataset.name}: it has no boxes; label some objects")
    return ClassificationDataset(
        name=dataset.name,
        classes=dataset.classes,
        images=tuple(crops),
        class_ids=np.array(class_ids),
        problems=dataset.problems,
        explicit_names=tuple(names),
    )


def to_detection_dataset(dataset: Dataset, seed: int) -> DetectionDataset:
    """Return a dataset that can train a detector, synthesizing one if `dataset` consists of crops.

    A detection dataset is returned as it is, unless it is an OpenCV list of whole-image boxes.

    Raises:
        InputError: A classification dataset has no background class, or no other class.
    """
    if isinstance(dataset, DetectionDataset):
        backgrounds = [
            annotated.image
            for annotated in dataset.get_resolved_images()
            if annotated.image is not None and annotated.is_negative and not len(annotated.boxes)
        ]
        # Lists for OpenCV's cascade trainer often consist of crops with one box around each.
        if not (dataset.format == "opencv" and backgrounds and _consists_of_crops(dataset)):
            return dataset
        crops = extract_crops(dataset)
        is_background = np.zeros(len(crops.images), bool)
    else:
        crops = dataset
        is_background_class = [name.casefold() == BACKGROUND_CLASS for name in crops.classes]
        is_background = np.array(is_background_class)[crops.class_ids]
        if is_background.all() or not is_background.any():
            raise InputError(
                f"{crops.name}: to detect from crops it needs a class directory and one named "
                f"{BACKGROUND_CLASS}, with images of no object; add the one that is missing"
            )
        backgrounds = [crops.images[index] for index in np.flatnonzero(is_background)]
    used_class_ids, class_ids = np.unique(crops.class_ids[~is_background], return_inverse=True)
    objects = [crops.images[index] for index in np.flatnonzero(~is_background)]
    rng = np.random.default_rng(seed)
    return DetectionDataset(
        format=COPY_PASTE_FORMAT,
        name=crops.name,
        classes=tuple(crops.classes[class_id] for class_id in used_class_ids),
        frames=_synthesize_images(objects, class_ids, backgrounds, rng),
        problems=crops.problems,
    )


def _consists_of_crops(dataset: DetectionDataset) -> bool:
    """Return whether the largest box of a typical labeled image covers most of that image."""
    area_fractions = [
        get_box_areas(image.boxes).max() / (image.shape[0] * image.shape[1])
        for image in dataset.get_resolved_images()
        if len(image.boxes)
    ]
    return bool(area_fractions and np.median(area_fractions) >= MIN_CROP_AREA_FRACTION)


def _load_rgb_image(image: ImageLike) -> Image.Image:
    return Image.fromarray(read_image(image)).convert("RGB")


def _get_shard(items: Array, shard_index: int, shard_count: int) -> Array:
    """Return one contiguous shard of `items`, with at least one item.

    Adjacent shards get adjacent items, so a block of validation images has its own crops.
    """
    start = shard_index * len(items) // shard_count
    stop = (shard_index + 1) * len(items) // shard_count
    return items[start : max(stop, start + 1)]


def _synthesize_images(
    objects: Sequence[ImageLike],
    class_ids: Array,
    backgrounds: Sequence[ImageLike],
    rng: np.random.Generator,
) -> tuple[AnnotatedImage, ...]:
    """Return images of tiled `backgrounds`, each with some of `objects` pasted on it."""
    size_samples = objects[:: len(objects) // SIZE_SAMPLE_COUNT + 1]
    median_size = np.median([_load_rgb_image(crop).size for crop in size_samples], axis=0)
    base_scale = min(MAX_OBJECT_SIZE_PIXELS / np.sqrt(median_size.prod()), 1)
    canvas_size = median_size * base_scale * CANVAS_TO_OBJECT_SIZE_RATIO
    canvas_size = np.maximum(canvas_size, MIN_CANVAS_SIZE_PIXELS) * [CANVAS_WIDTH_FACTOR, 1]
    image_count = int(np.clip(len(objects) // CROPS_PER_IMAGE, *IMAGE_COUNT_RANGE))
    indices_by_class = [np.flatnonzero(class_ids == class_id) for class_id in np.unique(class_ids)]

    images = []
    for image_index in range(image_count):
        canvas = Image.new("RGB", tuple(canvas_size.astype(int)), CANVAS_COLOR)
        background_shard = _get_shard(np.arange(len(backgrounds)), image_index, image_count)
        background_indices = rng.permutation(background_shard)[:MAX_BACKGROUNDS_PER_IMAGE]
        tiles = [_load_rgb_image(backgrounds[index]) for index in background_indices]
        _tile_background(canvas, tiles, base_scale, rng)

        object_shard = np.concatenate(
            [_get_shard(indices, image_index, image_count) for indices in indices_by_class]
        )
        boxes = np.empty((0, 4), np.float32)
        pasted_class_ids = []
        for index in np.resize(rng.permutation(object_shard), PASTE_ATTEMPTS_PER_IMAGE):
            box = _paste_object(canvas, _load_rgb_image(objects[index]), boxes, rng)
            if box is not None:
                boxes = np.vstack([boxes, box])
                pasted_class_ids.append(class_ids[index])
        images.append(
            AnnotatedImage(
                name=f"collage {image_index}",
                image=np.asarray(canvas),
                shape=(canvas.height, canvas.width),
                boxes=boxes,
                class_ids=np.array(pasted_class_ids),
                ignore_regions=np.empty((0, 4), np.float32),
                ignore_region_classes=(),
            )
        )
    return tuple(images)


def _paste_object(
    canvas: Image.Image, crop: Image.Image, occupied_boxes: Array, rng: np.random.Generator
) -> Array | None:
    """Paste `crop` at a random scale and free position. Return its box; None if none is free."""
    canvas_size = np.array(canvas.size)
    base_scale = min(MAX_OBJECT_SIZE_PIXELS / np.sqrt(crop.width * crop.height), 1)
    scale = base_scale * np.exp(rng.uniform(*OBJECT_LOG_SCALE_RANGE))
    size = np.clip(np.array(crop.size) * scale, MIN_OBJECT_SIZE_PIXELS, canvas_size).astype(int)
    corners = rng.integers(canvas_size - size + 1, size=(POSITION_CANDIDATE_COUNT, 2))
    candidate_boxes = np.hstack([corners, corners + size]).astype(np.float32)
    padded_boxes = candidate_boxes + np.append(-size, size) * BLEND_MARGIN_FRACTION
    max_iou, _ = find_max_iou(padded_boxes, occupied_boxes)
    free_indices = np.flatnonzero(max_iou == 0)
    if not len(free_indices):
        return None
    x, y = corners[free_indices[0]]
    _blend_patch(canvas, crop.resize(tuple(size), Image.Resampling.BILINEAR), int(x), int(y))
    return candidate_boxes[free_indices[0]]


def _tile_background(
    canvas: Image.Image, sources: Sequence[Image.Image], base_scale: float, rng: np.random.Generator
) -> None:
    """Cover `canvas` with rows of random tiles cut from `sources`, each row at a random scale."""
    max_tile_size = np.array(canvas.size) * MAX_TILE_FRACTION
    y = 0
    while y < canvas.height:
        x = -int(rng.integers(MAX_ROW_OFFSET_PIXELS))
        scale = base_scale * np.exp(rng.uniform(*TILE_LOG_SCALE_RANGE))
        row_height = canvas.height
        while x < canvas.width:
            source = sources[int(rng.integers(len(sources)))]
            tile_size = np.minimum(np.array(source.size) * scale, max_tile_size)
            tile_size = tile_size.clip(MIN_TILE_SIZE_PIXELS).astype(int)
            region_size = np.minimum(tile_size / scale, source.size)
            region_corner = rng.random(2) * (source.size - region_size)
            region = (*region_corner, *(region_corner + region_size))
            tile = source.resize(tuple(tile_size), Image.Resampling.BILINEAR, region)
            _blend_patch(canvas, tile, x, y)
            x += int(tile.width * (1 + BLEND_MARGIN_FRACTION))
            row_height = min(row_height, tile.height)
        y += int(row_height * (1 + BLEND_MARGIN_FRACTION))


def _blend_patch(canvas: Image.Image, patch: Image.Image, x: int, y: int) -> None:
    """Paste `patch` opaque with its top left at (`x`, `y`), in a mirrored margin that fades out."""
    margin_x, margin_y = (
        min(int(length * BLEND_MARGIN_FRACTION) + 1, MAX_BLEND_MARGIN_PIXELS)
        for length in patch.size
    )
    padding = ((margin_y, margin_y), (margin_x, margin_x))
    pixels = np.pad(np.asarray(patch), (*padding, (0, 0)), "symmetric")
    alpha = np.pad(np.full((patch.height, patch.width), 255, np.uint8), padding, "linear_ramp")
    canvas.paste(Image.fromarray(pixels), (x - margin_x, y - margin_y), Image.fromarray(alpha))
