"""COCO's run-length encoded masks: alternating background and object runs, in column order."""

from itertools import accumulate
from typing import Annotated

import msgspec

from fewparts.datasets.annotations import EMPTY_BOX, Box
from fewparts.datasets.parsing import MalformedDataError, RawNumber, parse_integer, parse_number

# The compressed form stores a run length as characters offset from "0", least significant first.
BITS_PER_CHARACTER = 5
CONTINUATION_BIT = 1 << BITS_PER_CHARACTER  # Set in every character of a value but the last.
MAX_VALUE_BITS = 64


class RleMask(msgspec.Struct):
    """A mask of `size` (height, width), whose `counts` are run lengths or a compressed string."""

    size: Annotated[list[RawNumber], msgspec.Meta(min_length=1)]
    counts: str | list[RawNumber]


def compute_mask_bounds(mask: RleMask) -> Box:
    """Return the box around the object pixels of `mask`, without decoding it to an array."""
    height = parse_integer(mask.size[0], "segmentation.size")
    if isinstance(mask.counts, str):
        run_lengths = _decompress_run_lengths(mask.counts)
    else:
        run_lengths = [parse_integer(count, "segmentation.counts") for count in mask.counts]
    run_ends = list(accumulate(run_lengths))
    xs: list[int] = []
    ys: list[int] = []
    for start, stop in zip(run_ends[::2], run_ends[1::2], strict=False):
        if stop <= start:
            continue
        if height == 0:
            raise MalformedDataError("segmentation.size has a height of 0")
        left, top = divmod(start, height)
        right, bottom = divmod(stop - 1, height)
        xs += left, right + 1
        # A run that continues into the next column touches the bottom and the top row.
        ys += (top, bottom + 1) if left == right else (0, height)
    if not xs:
        return EMPTY_BOX
    bounds = min(xs), min(ys), max(xs), max(ys)
    x1, y1, x2, y2 = (parse_number(bound, "segmentation.counts") for bound in bounds)
    return x1, y1, x2, y2


def _decompress_run_lengths(text: str) -> list[int]:
    """Decode signed values. From the fourth on, each is a delta from the length two before it."""
    run_lengths: list[int] = []
    value = 0
    bit_count = 0
    for character in text:
        code = ord(character) - ord("0")
        value += (code % CONTINUATION_BIT) << bit_count
        bit_count += BITS_PER_CHARACTER
        if bit_count > MAX_VALUE_BITS:
            raise MalformedDataError("segmentation.counts is not a string of run lengths")
        if code < CONTINUATION_BIT:
            if value >> (bit_count - 1):  # Sign extension.
                value -= 1 << bit_count
            if len(run_lengths) > 2:
                value += run_lengths[-2]
            run_lengths.append(value)
            value = 0
            bit_count = 0
    return run_lengths
