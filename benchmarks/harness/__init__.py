"""Code that the benchmark sections share: datasets, models, releases, timing and tables."""
