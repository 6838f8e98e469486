"""Ahead-of-time compilation of a model into a library that runs without Python."""
