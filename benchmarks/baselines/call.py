"""Call one function of this directory, with keyword arguments.

Usage: call.py MODULE.FUNCTION < arguments.json > result.json

The baselines have their own virtual environment, in which fewparts is not installed.
"""

import importlib
import json
import os
import sys


def main() -> None:
    module_name, function_name = sys.argv[1].split(".")
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as result_file:
        # Libraries print to standard output, also from native code, which would corrupt the JSON.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        function = getattr(importlib.import_module(module_name), function_name)
        json.dump(function(**json.load(sys.stdin)), result_file)


if __name__ == "__main__":
    main()
