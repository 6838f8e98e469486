import numpy as np
import pytest

from fewparts.training.nn.gemm import pack_weights, sum_centered_gradients

TAP_COUNT = 32
CHANNEL_COUNT = 80

parametrize_groups = pytest.mark.parametrize(("first_channel", "group_size"), [(0, 64), (64, 16)])


@parametrize_groups
def test_sum_centered_gradients_matches_reference(first_channel, group_size):
    rng = np.random.default_rng(first_channel)
    weight_gradients = rng.random((3, TAP_COUNT, CHANNEL_COUNT), np.float32)
    bias_gradients = rng.random((3, CHANNEL_COUNT), np.float32)
    input_mean = rng.random(TAP_COUNT, np.float32)
    weight_sum = np.empty((TAP_COUNT, group_size), np.float32)
    bias_sum = np.empty(group_size, np.float32)
    sum_centered_gradients(
        weight_gradients, bias_gradients, first_channel, input_mean, weight_sum, bias_sum
    )
    channels = slice(first_channel, first_channel + group_size)
    np.testing.assert_allclose(bias_sum, bias_gradients.sum(0)[channels], rtol=1e-6)
    expected = weight_gradients.sum(0)[:, channels] - np.outer(input_mean, bias_sum)
    np.testing.assert_allclose(weight_sum, expected, atol=1e-5)


@parametrize_groups
def test_pack_weights_writes_only_its_channels(first_channel, group_size):
    weights = np.random.default_rng(0).random((TAP_COUNT, group_size), np.float32)
    packed = np.zeros((CHANNEL_COUNT // 16, TAP_COUNT, 16), np.float32)
    packed_transposed = np.zeros((TAP_COUNT // 16, CHANNEL_COUNT, 16), np.float32)
    pack_weights(weights, first_channel, packed, packed_transposed)
    expected = np.zeros((TAP_COUNT, CHANNEL_COUNT))
    expected[:, first_channel : first_channel + group_size] = weights
    np.testing.assert_array_equal(np.hstack(packed), expected)
    np.testing.assert_array_equal(np.hstack(packed_transposed), expected.T)
