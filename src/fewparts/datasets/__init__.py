"""Readers and writers of labeled datasets."""
