"""Training of the default classifiers: a detector's box head, and the ensemble for crops."""
