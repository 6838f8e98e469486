"""The sizes above which an image is refused before decoding, to bound memory use and time."""

from fewparts.images.errors import UnsupportedImageError

MAX_IMAGE_PIXELS = 150_000_000
MAX_DECODED_BYTES = 2 << 30  # For one image, with all of its samples and Z planes.
MAX_SAMPLES_PER_PIXEL = 512  # Hyperspectral cameras have up to a few hundred bands.

PIXEL_LIMIT_MESSAGE = f"over the limit of {MAX_IMAGE_PIXELS:,} pixels; split the image into tiles"


def check_image_size(size: tuple[int, int], decoded_byte_count: int) -> None:
    """Raise `UnsupportedImageError` if an image of this width and height is over a limit."""
    if size[0] * size[1] > MAX_IMAGE_PIXELS:
        raise UnsupportedImageError(PIXEL_LIMIT_MESSAGE)
    if decoded_byte_count > MAX_DECODED_BYTES:
        raise UnsupportedImageError(
            f"it decodes to {decoded_byte_count / 2**30:,.2f} GiB, over the limit of "
            f"{MAX_DECODED_BYTES >> 30} GiB; save fewer planes or channels, or split it into tiles"
        )
