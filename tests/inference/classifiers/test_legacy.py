import numpy as np
from helpers.classifier_inputs import generate_texture_pyramid

from fewparts.inference.classifiers import make_full_image_roi, sample_rois_to_scratch
from fewparts.inference.classifiers.base import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.codebook_encoder import CodebookEncoder, PoolingLevel
from fewparts.inference.classifiers.legacy import LegacyBagOfWordsHead
from fewparts.inference.classifiers.mlp import QuantizedLinear, QuantizedMLP


def test_extract_features_appends_roi_size_and_aspect():
    levels = (PoolingLevel(1, ((1, 1),)),)
    encoder = CodebookEncoder(np.zeros((16, 6, 6), np.int8), 20.0, 300.0, levels, thumbnails=())
    ones = np.ones(1, np.float32)
    layer = QuantizedLinear(np.zeros((1, encoder.feature_count), np.int8), ones, ones)
    head = LegacyBagOfWordsHead(
        encoder,
        QuantizedMLP((layer,)),
        1,
        size_range=(10.0, 500.0),
        box_delta_scale=0.1,
        geometry_gains=(20.0, 24.0),
    )
    pyramid = generate_texture_pyramid(0)
    roi = make_full_image_roi(pyramid)

    (row,) = head.extract_features(sample_rois_to_scratch(head.sampler, pyramid, roi), 1, roi)

    size = 16 + 20 * np.log2((70 * 60) ** 0.5 / 10)
    aspect = 64 + 24 * np.log2(70 / 60)
    expected = [size] * 6 + [aspect] * 6 + [0] * 4
    np.testing.assert_allclose(row[-AUXILIARY_FEATURE_COUNT:], expected, atol=0.51)
