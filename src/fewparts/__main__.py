"""Run the command line with `python -m fewparts`."""

from fewparts.cli.main import main

main()
