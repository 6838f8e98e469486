"""Decode training images once, and keep as many pyramids as fit in a memory limit."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fewparts.datasets.messages import format_warnings
from fewparts.errors import InputError
from fewparts.images.perceptual_hash import compute_perceptual_hash
from fewparts.images.reading import ImageLike, read_image
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import CHROMA_OFFSET, Pyramid, build_pyramid, drop_octaves
from fewparts.training import stage_weights
from fewparts.utils.parallel import parallel_map
from fewparts.utils.progress import ProgressTracker

DEFAULT_MAX_BYTES = 600 << 20  # Trades memory for the time to decode the other images repeatedly.
RECENT_PYRAMID_COUNT = 4  # Kept in addition, since consecutive samples often use the same image.
# An image is in color if more than this fraction of its pixels are this far from neutral chroma.
MIN_COLOR_PIXEL_FRACTION = 0.002
MIN_CHROMA_LEVELS = 3
MIN_CROP_SIZE_PIXELS = 64  # A crop is halved for as long as it stays at least this large.
COLOR_PLANE_COUNT = 3


class LoadedImages(NamedTuple):
    """The result of `ImageCache.load_images`.

    Attributes:
        loaders: For each readable image, a function that returns its pyramid. An image that the
            previous call loaded keeps the same function object.
        readable_indices: The index of each loader's image in the input.
        perceptual_hashes: The `compute_perceptual_hash` of each loader's image.
        has_color: Whether any image is in color. If not, the pyramids have only a luma plane.
        problems: A warning about the unreadable images, if there are any.
    """

    loaders: list[Callable[[], Pyramid]]
    readable_indices: list[int]
    perceptual_hashes: list[Array]
    has_color: bool
    problems: tuple[str, ...]


class _PyramidLoader:
    """A callable that returns one image's pyramid, from memory or by decoding it again."""

    def __init__(self, image: ImageLike, skipped_octaves: int | None) -> None:
        self._image = image
        self._skipped_octaves = skipped_octaves
        self.cached_pyramid: Pyramid | None = None
        self.perceptual_hash: Array = np.empty(0, np.uint8)  # Set by `try_decode_pyramid`.
        self.has_color = False
        self.plane_count = COLOR_PLANE_COUNT

    def __call__(self) -> Pyramid:
        pyramid = self.cached_pyramid or _decode_with_lru_cache(self)
        return pyramid._replace(plane_count=self.plane_count)

    def decode_pyramid(self) -> Pyramid:
        return self._build_pyramid(read_image(self._image))

    def _build_pyramid(self, pixels: Array) -> Pyramid:
        pyramid = build_pyramid(pixels, COLOR_PLANE_COUNT, "frame")
        skipped_octaves = self._skipped_octaves
        if skipped_octaves is None:
            mean_size = math.sqrt(pyramid.height * pyramid.width)
            skipped_octaves = max(int(math.log2(mean_size / MIN_CROP_SIZE_PIXELS)), 0)
        return drop_octaves(pyramid, skipped_octaves).copy()  # Out of the scratch buffer.

    def try_decode_pyramid(self) -> Pyramid | InputError:
        try:
            pixels = read_image(self._image)
        except InputError as error:
            return error
        self.perceptual_hash = compute_perceptual_hash(pixels)
        return self._build_pyramid(pixels)


_decode_with_lru_cache = functools.lru_cache(RECENT_PYRAMID_COUNT)(_PyramidLoader.decode_pyramid)


class ImageCache:
    """Keeps the pyramids of a training set between training runs, up to `max_bytes`."""

    def __init__(self, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        """Create an empty cache. An image beyond `max_bytes` is decoded whenever it is needed."""
        self._max_bytes = max_bytes
        # By (id(image), skipped_octaves). A loader refers to its image, so the ID is not reused.
        self._loaders: dict[tuple[int, int | None], _PyramidLoader] = {}

    def load_images(
        self,
        images: Sequence[ImageLike],
        skipped_octaves: int | None,
        thread_count: int | None,
        progress: ProgressTracker,
    ) -> LoadedImages:
        """Decode the `images` that are not cached yet, and evict all other images.

        Args:
            images: The whole training set. Images are identified by object identity.
            skipped_octaves: How many times to halve every image. None means that the images are
                crops, each of which is halved as far as `MIN_CROP_SIZE_PIXELS` allows.
            thread_count: The number of decoding threads, or None for the default.
            progress: Receives one stage.

        Raises:
            InputError: No image is readable.
        """
        keys = [(id(image), skipped_octaves) for image in images]
        loaders = {key: self._loaders[key] for key in keys if key in self._loaders}
        self._loaders = loaders
        new_loaders = {
            key: _PyramidLoader(image, skipped_octaves)
            for key, image in zip(keys, images, strict=True)
            if key not in loaders
        }
        total_bytes = sum(
            loader.cached_pyramid.data.nbytes
            for loader in loaders.values()
            if loader.cached_pyramid
        )
        errors = []
        stage = progress.start_stage("Reading images", stage_weights.READ_IMAGES, len(new_loaders))
        results = parallel_map(
            _PyramidLoader.try_decode_pyramid, new_loaders.values(), thread_count
        )
        for (key, loader), result in zip(new_loaders.items(), results, strict=True):
            if isinstance(result, InputError):
                errors.append(result)
            else:
                loaders[key] = loader
                loader.has_color = _has_color(result)
                total_bytes += result.data.nbytes
                if total_bytes < self._max_bytes:
                    loader.cached_pyramid = result
            stage()
        if not loaders:
            raise errors[0]

        has_color = any(loader.has_color for loader in loaders.values())
        for loader in loaders.values():
            loader.plane_count = COLOR_PLANE_COUNT if has_color else 1
        readable_indices = [index for index, key in enumerate(keys) if key in loaders]
        readable_loaders = [loaders[keys[index]] for index in readable_indices]
        return LoadedImages(
            loaders=list(readable_loaders),
            readable_indices=readable_indices,
            perceptual_hashes=[loader.perceptual_hash for loader in readable_loaders],
            has_color=has_color,
            problems=tuple(format_warnings("images that cannot be read, left out", errors)),
        )


def _has_color(pyramid: Pyramid) -> bool:
    for plane_index in range(1, COLOR_PLANE_COUNT):
        chroma = pyramid.get_plane(plane_index) - np.int16(CHROMA_OFFSET)
        if (np.abs(chroma) > MIN_CHROMA_LEVELS).mean() > MIN_COLOR_PIXEL_FRACTION:
            return True
    return False
