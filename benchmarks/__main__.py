"""Run benchmark sections, and print the tables of docs/benchmarks.md and docs/papers.md."""

import argparse
import importlib

from harness.paths import DATA_DIRECTORY, RESULT_DIRECTORY

from fewparts.kernels.instruction_sets import INSTRUCTION_SET

# Each module has a function `run_benchmark`. It is imported on demand, so that a section does not
# need the optional dependencies of the others.
MODULES_BY_SECTION = {
    "floors": "accuracy_regression",
    "accuracy": "accuracy",
    "quantization": "quantization",
    "speed": "speed",
    "kernels": "kernels",
    "exports": "exports",
    "release": "first_release",
    "previous": "previous_release",
    "baselines": "baseline_detectors",
    "counting": "counting",
    "labeling": "labeling",
    "page": "page",
    "robustness": "robustness",
    "learning": "learning_curves",
    "sizes": "input_sizes",
    "papers": "papers",
}


def main() -> None:
    section_names = ", ".join(MODULES_BY_SECTION)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{section_names} (default: all)"
    )
    sections = parser.parse_args().sections or list(MODULES_BY_SECTION)
    for section in sections:
        if section not in MODULES_BY_SECTION:
            parser.error(f"SECTION must be one of {section_names}; got {section!r}")
    if not DATA_DIRECTORY.is_dir():
        parser.error(f"{DATA_DIRECTORY}: no such directory; set FEWPARTS_DATA to the datasets")

    RESULT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    print(f"Kernels: {INSTRUCTION_SET}\n")
    for section in sections:
        print(f"## {section}\n", flush=True)
        importlib.import_module(MODULES_BY_SECTION[section]).run_benchmark()


if __name__ == "__main__":
    main()
