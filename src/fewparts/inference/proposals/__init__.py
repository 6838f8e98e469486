"""The first stage of detection: sliding-window features, boosted cascades and NMS."""
