"""The command line. It parses arguments, calls the Python API and prints."""
