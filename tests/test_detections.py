import numpy as np
import pytest

from fewparts import Detections
from fewparts.detections import drop_secondary_classes

DETECTIONS = Detections(
    xyxy=np.float32([[5, 5, 9, 9], [0, 0, 4, 4], [5, 5, 9, 9]]),
    confidence=np.float32([0.9, 0.6, 0.2]),
    class_id=np.array([1, 0, 0]),
    classes=("car", "bus"),
    shape=(10, 20),
    tracker_id=np.array([7, 8, 9]),
)


@pytest.mark.parametrize("index", [1, slice(1, 2), [1], np.array([False, True, False])])
def test_detections_indexing_selects_rows(index):
    assert DETECTIONS[index].as_dict() == {
        "width": 20,
        "height": 10,
        "boxes": [{"class": "car", "confidence": 0.6, "xyxy": [0, 0, 4, 4], "track": 8}],
    }


def test_drop_secondary_classes_keeps_most_confident_row_in_order():
    assert drop_secondary_classes(DETECTIONS).tracker_id.tolist() == [7, 8]
