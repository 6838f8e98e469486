"""The interface through which a caller supplies worker threads to the inference stages."""

from collections.abc import Callable, Iterable
from typing import Any

# Behaves like the built-in `map`: it yields `function(item)` for each item, in input order.
type ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
