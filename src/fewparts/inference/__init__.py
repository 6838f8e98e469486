"""Run a trained model on pixels. Nothing here depends on files, training or reports."""
