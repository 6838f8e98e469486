import numpy as np
from helpers.synthetic_images import generate_vehicle_crops

from fewparts.inference.classifiers import sample_crops_to_scratch


def compute_logits(member, crops):
    samples = sample_crops_to_scratch(member.sampler, crops, member.plane_count)
    return member.classify_samples(samples, len(crops))[:, : member.class_count]


def test_ensemble_averages_member_logits(classifier):
    ensemble = classifier.classifier
    crops, _ = generate_vehicle_crops(1, 5)
    bag_logits = compute_logits(ensemble.bag_of_words, crops)
    cnn_logits = compute_logits(ensemble.cnn, crops)
    np.testing.assert_allclose(
        classifier.scores(crops), 0.45 * bag_logits + 0.55 * cnn_logits, atol=1e-5
    )
