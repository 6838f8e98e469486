"""A disk cache for slow measurements, so that an interrupted run can resume."""

import functools
import json
from collections.abc import Callable
from typing import Any

from harness.paths import RESULT_DIRECTORY


def make_file_stem(*components: object) -> str:
    """Join `components` into a file name without a suffix or a path separator."""
    return "-".join(map(str, components)).replace("/", "-")


def cache_on_disk(function: Callable[..., Any]) -> Callable[..., Any]:
    """Cache the results of `function` as JSON, keyed by its name and positional arguments.

    A result is always read back from JSON, so a tuple is returned as a list.
    """

    @functools.wraps(function)
    def call_cached(*arguments: object) -> Any:
        path = RESULT_DIRECTORY / f"{make_file_stem(function.__name__, *arguments)}.json"
        if not path.exists():
            path.write_text(json.dumps(function(*arguments)))
        return json.loads(path.read_text())

    return call_cached
