"""Read image files and arrays as 8-bit pixels, draw on them, and find duplicates."""
