"""Operations on boxes, ROIs and image pyramids, shared by inference and training."""
