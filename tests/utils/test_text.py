import pytest

from fewparts.utils.text import format_distinct_numbers


@pytest.mark.parametrize(
    ("first", "expected"), [(0.1, ("0.10", "0.28")), (0.27996, ("0.27996", "0.28000"))]
)
def test_format_distinct_numbers_uses_enough_digits(first, expected):
    assert format_distinct_numbers(first, 0.28) == expected
