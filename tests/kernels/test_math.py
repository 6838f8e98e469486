import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.math import exp, log


@jit_kernel
def compute_exp_and_its_log(x):
    return exp(x), log(exp(x))


@given(st.floats(-690, 690))
def test_exp_and_log_match_standard_library(x):
    power, logarithm = compute_exp_and_its_log(x)
    assert power == pytest.approx(math.exp(x), rel=1e-11, abs=0)
    assert logarithm == pytest.approx(math.log(power), rel=1e-11)
