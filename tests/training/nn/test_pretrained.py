import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewparts.training.nn.pretrained import (
    LayerParameters,
    copy_pretrained_parameters,
    load_backbone,
)

WIDTHS = st.sampled_from([16, 32, 48])


def generate_parameters(rng, tap_count, channel_count):
    return LayerParameters(
        rng.standard_normal((tap_count, channel_count), np.float32),
        rng.standard_normal(channel_count, np.float32),
    )


@given(WIDTHS, WIDTHS, st.integers(0, 1000))
def test_copy_pretrained_parameters_preserves_shared_channels(input_count, output_count, seed):
    rng = np.random.default_rng(seed)
    pretrained = generate_parameters(rng, 9 * 32, 32)
    target = generate_parameters(rng, 9 * input_count, output_count)
    additional_weights = target.weights[:, 32:].copy()
    copy_pretrained_parameters(pretrained, target, is_first=False)

    patch = rng.standard_normal((9, input_count))
    pretrained_patch = np.pad(patch, ((0, 0), (0, 32)))[:, :32]
    expected = pretrained_patch.ravel() @ pretrained.weights + pretrained.bias
    outputs = patch.ravel() @ target.weights + target.bias
    np.testing.assert_allclose(outputs[:32], expected[:output_count], atol=1e-9)
    np.testing.assert_array_equal(target.weights[:, 32:], additional_weights)


def test_copy_pretrained_parameters_takes_luma_weights_for_gray_input():
    pretrained = load_backbone("shallow")[0]
    target = generate_parameters(np.random.default_rng(0), 36, 16)
    copy_pretrained_parameters(pretrained, target, is_first=True)
    np.testing.assert_array_equal(target.weights, pretrained.weights[:36])


@pytest.mark.parametrize(
    ("name", "channel_counts"), [("shallow", [16, 32, 64]), ("deep", [16, 32, 32, 64, 64])]
)
def test_load_backbone_returns_layers_in_sample_layout(name, channel_counts):
    layers = load_backbone(name)
    tap_counts = [72] + [9 * count for count in channel_counts[:-1]]
    assert [layer.weights.shape for layer in layers] == list(
        zip(tap_counts, channel_counts, strict=True)
    )
    chroma_weights = layers[0].weights[36:].reshape(9, 4, -1)
    assert chroma_weights[:, :2].any()
    assert not chroma_weights[:, 2:].any()  # These bytes of a chroma sample are padding.
