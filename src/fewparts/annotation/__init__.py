"""The labeling server and its browser page."""
