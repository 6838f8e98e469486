"""Run the fewparts command of any release, then print its peak resident megabytes on stderr."""

import atexit
import re
import runpy
import sys
from pathlib import Path


@atexit.register
def print_peak_memory() -> None:
    # Unlike getrusage, VmHWM does not include the parent's memory from before the exec.
    (peak_kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(int(peak_kilobytes) / 1024, file=sys.stderr)


runpy.run_module("fewparts", run_name="__main__")
