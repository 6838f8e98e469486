"""Evaluate models on labeled data: metrics, error analysis, comparison and labeling advice."""
