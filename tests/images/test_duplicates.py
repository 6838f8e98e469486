import numpy as np

from fewparts.images.duplicates import (
    build_duplicate_graph,
    compute_fingerprint,
    compute_similarity,
    concatenate_fingerprints,
    describe_duplicates,
)


def compute_fingerprints(*images):
    return concatenate_fingerprints([compute_fingerprint(image) for image in images])


def test_compute_similarity_matches_flipped_but_not_unrelated_images(smooth_pixels):
    candidates = compute_fingerprints(smooth_pixels[::-1], smooth_pixels[:, ::-1], ~smooth_pixels)
    similarities = compute_similarity(compute_fingerprint(smooth_pixels), candidates)
    np.testing.assert_allclose(similarities, [[1, 1, 0]], atol=0.01)


def test_compute_similarity_is_zero_if_objects_moved(smooth_pixels):
    before = compute_fingerprint(smooth_pixels, np.array([[0, 0, 10, 10]]))
    after = compute_fingerprint(smooth_pixels, np.array([[25, 20, 35, 30]]))
    assert compute_similarity(before, after).item() == 0


def test_build_duplicate_graph_links_only_duplicates(smooth_pixels):
    graph = build_duplicate_graph(
        compute_fingerprints(smooth_pixels, ~smooth_pixels, smooth_pixels)
    )
    assert np.argwhere(graph.toarray()).tolist() == [[0, 2], [2, 0]]


def test_describe_duplicates_names_duplicate_and_original(smooth_pixels):
    fingerprints = compute_fingerprints(smooth_pixels, ~smooth_pixels, smooth_pixels)
    (warning,) = describe_duplicates(fingerprints, ["a", "b", "c"])
    assert warning.endswith("1 (c = a)")
