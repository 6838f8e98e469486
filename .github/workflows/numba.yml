# pyproject.toml caps numba, because kernels/_numba_compat.py uses its private interface.
# This job shows whether the cap can be raised.
name: Newest numba

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  contracts:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install -e ".[all]" --group test
      - run: pip install --upgrade numba
      - run: pytest tests/kernels tests/models
