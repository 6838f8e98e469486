from dataclasses import replace

import pytest

from fewparts.inference.calibration import Calibration


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"threshold": 1.5}, r"Pipeline.threshold must be in \[0, 1\], got 1.5"),
        (
            {"calibration": Calibration(class_offsets=(0.0,))},
            r"class_offsets\) must be one of \[0, 3\], got 1",
        ),
    ],
)
def test_pipeline_error_names_invalid_field(model, changes, message):
    with pytest.raises(ValueError, match=message):
        replace(model.pipeline, **changes)


@pytest.mark.parametrize("class_id", [-1, 3])
def test_pipeline_rejects_detector_of_unknown_class(model, class_id):
    generator = model.pipeline.proposal_generator
    detectors = (replace(generator.detectors[0], class_id=class_id),)
    with pytest.raises(ValueError, match=rf"class_id must be in \[0, 2\], got {class_id}"):
        replace(model.pipeline, proposal_generator=replace(generator, detectors=detectors))
