"""The methods of the papers that fewparts started from, as implementations of its trainers.

`fewparts.training.registry` loads them when the `detector` or `categoriser` option selects one.
"""
