"""Numerical explanations of a model's predictions, which `fewparts.reports` renders."""
