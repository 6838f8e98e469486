"""File input and output: discovery, atomic writes, overwrite protection, locks and tables."""
