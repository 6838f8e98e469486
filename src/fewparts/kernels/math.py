"""Exponential and logarithm in plain arithmetic, with a relative error below 1e-11.

They need no math library, so exports do not link one and every platform gives the same bits.
"""

import math

import numpy as np

from fewparts.kernels.decorators import jit_inline, jit_internal

_LN2 = math.log(2)
_MANTISSA_BITS = 52  # Of a float64.
_BITS_OF_ONE = int(np.float64(1).view(np.int64))
_BITS_OF_SQRT_HALF = int(np.float64(0.5**0.5).view(np.int64))


@jit_internal
def exp(x: float) -> float:
    """Return eˣ, as 2ᵏ × the Taylor series of r = x − k ln 2.

    `x` is clamped to [−700, 700], and NaN is treated as −700.
    """
    x = min(np.float64(x), 700.0) if x > -700 else -700.0
    k = int(x * (1 / _LN2) + 1024.5) - 1024  # The offset makes truncation round to nearest.
    r = x - k * _LN2
    r2 = r * r
    r4 = r2 * r2
    low_terms = 1 + r + r2 * (1 / 2 + r * (1 / 6))
    middle_terms = 1 / 24 + r * (1 / 120) + r2 * (1 / 720 + r * (1 / 5040))
    series = low_terms + r4 * (middle_terms + r4 * (1 / 40320 + r * (1 / 362880)))
    return series * np.int64(_BITS_OF_ONE + (k << _MANTISSA_BITS)).view(np.float64)


@jit_internal
def log(x: float) -> float:
    """Return the natural logarithm of a positive `x`.

    For x = m × 2ᵏ with m near 1, it is k ln 2 + 2 artanh(s), where s = (m − 1) / (m + 1).
    """
    bits = np.float64(x).view(np.int64)
    k = (bits - _BITS_OF_SQRT_HALF) >> _MANTISSA_BITS
    m = np.int64(bits - (k << _MANTISSA_BITS)).view(np.float64)
    s = (m - 1) / (m + 1)
    s2 = s * s
    s4 = s2 * s2
    high_terms = 1 / 9 + s2 * (1 / 11) + s4 * (1 / 13)
    series = 1 + s2 * (1 / 3) + s4 * (1 / 5 + s2 * (1 / 7) + s4 * high_terms)
    return k * _LN2 + 2 * s * series


@jit_inline
def log2(x: float) -> float:
    """Return the base-2 logarithm of a positive `x`."""
    return log(x) * (1 / _LN2)


@jit_inline
def sigmoid(logit: float) -> float:
    """Return 1 / (1 + exp(−logit)). Logits below −60 are treated as −60."""
    return 1 / (1 + exp(-max(logit, -60.0)))
