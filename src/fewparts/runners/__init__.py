"""Run a model over images, videos or a camera: in order, on threads or on a cluster."""
