"""Utilities that all layers share: text formatting, threads, progress, warnings and caching."""
