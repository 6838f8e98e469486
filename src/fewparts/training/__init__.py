"""Training: from labeled images to a `Model`. Inference never imports this package."""
