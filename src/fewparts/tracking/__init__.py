"""Link detections across frames into tracks, by motion, size and color."""
