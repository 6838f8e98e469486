"""Format and sort user-supplied names for messages and terminals."""

import re
from collections.abc import Sequence


def escape_control_characters(value: object) -> str:
    """Return `value` as one line, with non-printable characters as backslash escapes.

    This keeps a file or class name from injecting escape sequences into a terminal.
    """
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(value)
    )


def make_natural_sort_key(name: object) -> list[tuple[str, int]]:
    """Return a key that compares digit runs numerically, so `frame2` sorts before `frame10`."""
    segments = re.findall(r"(\D*)(\d{0,30})", str(name))
    return [(text, int(digits or -1)) for text, digits in segments]


def format_truncated_list(items: Sequence[object], max_count: int = 3) -> str:
    """Join the first `max_count` items with commas, as in `a, b, c and 2 more`."""
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(map(str, items[:max_count])) + suffix


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, as in `1 box` or `1,200 boxes`."""
    if count == 1:
        return f"{count:,} {noun}"
    plural_suffix = "es" if noun.endswith(("x", "s")) else "s"
    return f"{count:,} {noun}{plural_suffix}"


def format_distinct_numbers(first: float, second: float) -> tuple[str, str]:
    """Format two numbers with two decimals, or with as many more as it takes to tell them apart."""
    for decimal_count in range(2, 10):
        texts = f"{first:.{decimal_count}f}", f"{second:.{decimal_count}f}"
        if texts[0] != texts[1]:
            break
    return texts
