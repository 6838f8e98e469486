"""The common form of dataset warnings: a description, a count and the first few examples."""

from collections.abc import Sequence

from fewparts.utils.text import format_truncated_list


def format_warnings(description: str, items: Sequence[object]) -> list[str]:
    """Return a list with one warning about `items`, or an empty list if there are no items."""
    if not items:
        return []
    return [f"{description}: {len(items)} ({format_truncated_list(items)})"]
