from dataclasses import replace

import numpy as np
import pytest

from fewparts.training.dataset_profile import DatasetProfile

BOXES = np.array([[0, 0, 20, 20], [0, 0, 40, 40]], np.float32)
PROFILE = DatasetProfile(
    classes=("car",), boxes=BOXES, skipped_octaves=0, has_color=False, is_from_crops=False
)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"boxes": BOXES * 1.4}, True),
        ({"boxes": BOXES / 1.4}, True),
        ({"boxes": BOXES * 1.6}, False),
        ({"boxes": BOXES / 1.6}, False),
        ({"classes": ("car", "bus")}, False),
        ({"skipped_octaves": 1}, False),
        ({"has_color": True}, False),
        ({"is_from_crops": True}, False),
    ],
)
def test_profile_is_compatible_only_with_small_size_change(changes, expected):
    assert PROFILE.is_compatible_with(replace(PROFILE, **changes)) == expected
