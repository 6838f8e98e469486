"""Polling with a timeout."""

import time


def wait_until(condition, timeout=30, interval=0.05):
    """Return the first truthy result of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(interval)
    return result
