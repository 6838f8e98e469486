"""The demo, which trains and counts on synthetic street scenes."""
