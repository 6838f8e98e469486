import numpy as np

from fewparts.video.segment_overlap import FrameSignature, NoOverlap, find_overlap_start


def build_signatures(frame_indices, pixels_per_frame=8):
    """Return frames, one second apart, in which a 40-pixel box moves to the right."""
    return [
        FrameSignature(
            timestamp=float(index),
            boxes=np.float32([[0, 0, 40, 40]])
            + np.float32([1, 0, 1, 0]) * index * pixels_per_frame,
            color_descriptors=np.zeros((1, 12), np.uint8),
        )
        for index in frame_indices
    ]


def test_find_overlap_start_returns_timestamp_of_first_repeated_frame():
    tail = build_signatures(range(20))
    assert find_overlap_start(tail, build_signatures(range(12, 28)), 0, 20) == 12


def test_find_overlap_start_rules_out_seamless_continuation():
    tail = build_signatures(range(20))
    assert find_overlap_start(tail, build_signatures(range(20, 36)), 0, 20) is NoOverlap.RULED_OUT


def test_find_overlap_start_rules_out_same_boxes_with_other_colors():
    head = [
        signature._replace(color_descriptors=signature.color_descriptors + 100)
        for signature in build_signatures(range(12, 28))
    ]
    assert find_overlap_start(build_signatures(range(20)), head, 0, 20) is NoOverlap.RULED_OUT


def test_find_overlap_start_is_inconclusive_for_static_scene():
    frames = build_signatures(range(20), pixels_per_frame=0)
    assert find_overlap_start(frames, frames[:16], 0, 20) is NoOverlap.INCONCLUSIVE
