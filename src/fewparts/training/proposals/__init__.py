"""Training of the default proposal generator. Inference never imports this package."""
