"""The warning of `count` about still images that are unlike the training images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.cli import run_cli
from PIL import Image

import fewparts
from fewparts.inference.drift import DriftDetector
from fewparts.inference.pipeline import Pipeline
from fewparts.runners.image_quality import is_unfamiliar_image
from fewparts.utils.warning_log import WarningLog


def test_count_warns_once_about_unfamiliar_images(model_file, sample_image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(sample_image).save("day.bmp")
    Image.fromarray(sample_image * 0).save("black.bmp")
    night_names = [f"night{index}.bmp" for index in range(4)]
    for name in night_names:
        Image.fromarray(sample_image // 4).save(name)
    for _ in ("computed", "cached"):
        result = run_cli("count", model_file, "black.bmp", "day.bmp", *night_names, "--json")
        assert result.status == 0
        assert [Path(name).name for name in result.json["unfamiliar"]] == night_names
        [warning] = [line for line in result.stderr.splitlines() if "unlike" in line]
        assert warning.startswith(
            "4 of 5 images are unlike the training images (such as night0.bmp, night1.bmp, "
            "night2.bmp)"
        )
        assert warning in result.json["problems"]


def test_count_images_accepts_images_like_training_images(model, street_dataset):
    warning_log = WarningLog()
    results = fewparts.count_images(model, street_dataset[0], problems=warning_log)
    assert not any(result.is_unfamiliar for result in list(results))
    assert warning_log.lines == []


@pytest.mark.parametrize(("familiar_count", "warning_count"), [(0, 1), (19, 1), (20, 0)])
def test_count_images_flags_outlier_and_warns_from_five_percent(
    model, sample_image, familiar_count, warning_count
):
    image = sample_image[::4, ::4]
    model = replace(model, drift_detector=DriftDetector.from_images([image]))
    images = [image // 4, *[image] * familiar_count]
    warning_log = WarningLog()
    results = fewparts.count_images(model, images, scale="native", problems=warning_log)
    assert [result.is_unfamiliar for result in results] == [True] + [False] * familiar_count
    assert len(warning_log.lines) == warning_count


def test_is_unfamiliar_image_accepts_any_image_without_drift_detector(model, sample_image):
    assert not is_unfamiliar_image(replace(model, drift_detector=None), sample_image // 4)


def test_is_unfamiliar_image_flags_color_only_after_gray_training(model, monkeypatch):
    gray_image = np.random.default_rng(0).integers(60, 180, (96, 128), np.uint8)
    model = replace(model, drift_detector=DriftDetector.from_images([gray_image]))
    color_image = np.dstack([gray_image + 20, gray_image, gray_image - 20])
    captioned_image = np.dstack([gray_image] * 3)
    captioned_image[:4] = (255, 255, 0)
    assert not is_unfamiliar_image(model, color_image)

    monkeypatch.setattr(Pipeline, "plane_count", 1)
    assert is_unfamiliar_image(model, color_image)
    assert not is_unfamiliar_image(model, gray_image)
    assert not is_unfamiliar_image(model, captioned_image)

    # These stages read only luma, whatever the training images were.
    config = replace(model.summary.config, detector="histogram", categoriser="tree")
    papers_model = replace(model, summary=replace(model.summary, config=config))
    assert not is_unfamiliar_image(papers_model, color_image)
