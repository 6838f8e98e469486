"""The flags and class names that mark an ignore region, in any label format."""

import functools
from collections.abc import Mapping

# Lowercase letters only, and flags without the prefix `is`.
IGNORE_FLAGS = frozenset(("crowd", "difficult", "groupof", "ignore", "ignored"))
IGNORE_CLASSES = frozenset(("dontcare", "ignore", "ignored", "ignoredregion", "ignoredregions"))


def _extract_lowercase_letters(name: str) -> str:
    return "".join(filter(str.isalpha, name)).casefold()


def parse_boolean(value: object) -> bool:
    """Return whether `value` is a spelling of true. Any other value is false."""
    return str(value).strip().casefold() in ("1", "1.0", "1,0", "true", "yes")


@functools.lru_cache
def is_ignore_flag(name: str) -> bool:
    """Return whether `name` is an ignore flag in any spelling: `iscrowd`, `IsGroupOf` and so on."""
    return _extract_lowercase_letters(name).removeprefix("is") in IGNORE_FLAGS


def has_ignore_flag(attributes: Mapping[str, object]) -> bool:
    """Return whether any ignore flag among `attributes` is true."""
    return any(parse_boolean(attributes[name]) for name in filter(is_ignore_flag, attributes))


@functools.lru_cache(maxsize=4096)
def is_ignore_class(name: str) -> bool:
    """Return whether the class `name` marks an ignore region for all classes, as DontCare does."""
    return _extract_lowercase_letters(name) in IGNORE_CLASSES
