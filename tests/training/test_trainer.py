from dataclasses import replace

import numpy as np
import pytest
from helpers.presets import FAST_PRESET, MINIMAL_PRESET
from helpers.synthetic_images import compute_score, generate_shape_images, generate_vehicle_crops

import fewparts
from fewparts.ops.boxes import find_max_iou
from fewparts.serialization.model_file import compute_model_hash
from fewparts.training.nn.cnn import TrainableCNN

IMAGES, LABELS = generate_shape_images(24, 0)
TEST_DATA = generate_shape_images(10, 1)


def make_trainer(image_count, labels=LABELS, preset=FAST_PRESET):
    trainer = fewparts.Trainer(effort=preset)
    for image, boxes in zip(IMAGES[:image_count], labels, strict=False):
        trainer.add(image, boxes)
    return trainer


def get_source_keys(samples):
    """Return the keys of the samples' images. Until an image is relabeled, that is its index."""
    return set(samples.source_keys.tolist())


@pytest.fixture
def fitted_samples(monkeypatch):
    """A list that records the enabled samples of each fit of the main CNN."""
    recorded_samples = []
    original_fit = TrainableCNN.fit

    def record_and_fit(network, samples, **options):
        is_main_cnn = network.architecture.first_feature_column > 0
        if is_main_cnn:
            recorded_samples.append(samples.select_rows(samples.weights > 0))
        original_fit(network, samples, **options)

    monkeypatch.setattr(TrainableCNN, "fit", record_and_fit)
    return recorded_samples


def test_trainer_matches_train_function():
    expected = fewparts.train(IMAGES[:6], LABELS[:6], classes=["cross", "ring"], effort=FAST_PRESET)
    assert compute_model_hash(make_trainer(6).train()) == compute_model_hash(expected)


def test_trainer_keeps_validation_images_held_out_as_images_are_added(fitted_samples):
    trainer = make_trainer(8)
    trainer.train()
    initial_names = set(trainer.held_out)
    for image, boxes in zip(IMAGES[8:], LABELS[8:], strict=True):
        trainer.add(image, boxes)
    model = trainer.train()
    assert initial_names
    assert initial_names < set(trainer.held_out)
    assert model.summary.validation_image_count in range(4, 7)
    validation_keys = {int(name.removeprefix("image ")) for name in trainer.held_out}
    validation_round_samples, final_round_samples = fitted_samples[-2:]
    assert validation_keys.isdisjoint(get_source_keys(validation_round_samples))
    assert validation_keys <= get_source_keys(final_round_samples)
    assert compute_score(model, *TEST_DATA) > 0.9


def test_trainer_discards_samples_of_relabeled_and_dropped_images(fitted_samples):
    wrong_labels = [(*xyxy, "ring") for *xyxy, _ in LABELS[0]]
    trainer = make_trainer(8, [wrong_labels, *LABELS[1:]])
    trainer.train()
    trainer.relabel("image 0", LABELS[0])
    trainer.drop("image 1")
    model = trainer.train()
    assert {0, 1} <= get_source_keys(fitted_samples[0])
    assert {0, 1}.isdisjoint(get_source_keys(fitted_samples[-1]))
    assert model.summary.image_count == 7
    assert model.summary.example_counts == (7, 7)


def test_final_round_has_no_background_sample_on_missing_label(fitted_samples):
    labels = [LABELS[0], LABELS[1][1:], *LABELS[2:]]
    (missing_label,) = make_trainer(20, labels).train().findings.unlabelled

    def has_background_on_missing_label(samples):
        ious, _ = find_max_iou(samples.source_boxes, np.array([missing_label.xyxy]))
        is_background = samples.class_targets[:, -1] > 0.9
        return ((samples.source_keys == 1) & is_background & (ious > 0.5)).any()

    assert has_background_on_missing_label(fitted_samples[0])
    assert not has_background_on_missing_label(fitted_samples[-1])


def test_trainer_learns_class_that_is_added_later():
    ring_labels = [[label for label in labels if label[-1] == "ring"] for labels in LABELS]
    trainer = make_trainer(6, ring_labels)
    assert trainer.train().classes == ("ring",)
    for name, boxes in zip(trainer.names, LABELS, strict=False):
        trainer.relabel(name, boxes)
    assert compute_score(trainer.train(), *TEST_DATA) > 0.8


def test_time_limit_reduces_steps_and_calls_accumulate():
    def train_and_count_steps(trainer, seconds):
        fractions = []
        model = trainer.train(seconds, lambda _, fraction: fractions.append(fraction))
        assert fractions == sorted(fractions)
        assert fractions[-1] <= 1
        return model, len(fractions)

    _, unlimited_step_count = train_and_count_steps(make_trainer(8), None)
    trainer = make_trainer(8)
    _, first_step_count = train_and_count_steps(trainer, 1e-3)
    _, second_step_count = train_and_count_steps(trainer, 1e-3)
    model, _ = train_and_count_steps(trainer, 1e-3)
    assert first_step_count < unlimited_step_count / 2
    assert second_step_count < first_step_count  # It reuses the proposal generator.
    assert compute_score(model, *TEST_DATA) > 0.7


@pytest.mark.parametrize("cancel_fraction", [0.02, 0.3, 0.9])
def test_trainer_resumes_after_cancel(cancel_fraction):
    trainer = make_trainer(6)

    def cancel_when_reached(_, fraction):
        if fraction > cancel_fraction:
            trainer.cancel()

    with pytest.raises(fewparts.Cancelled):
        trainer.train(progress=cancel_when_reached)
    assert compute_score(trainer.train(), *TEST_DATA) > 0.8


@pytest.mark.parametrize("method", ["default", "tree"])
def test_trainer_accepts_added_and_relabeled_crops(method):
    trainer = fewparts.Trainer(categoriser=method, effort=FAST_PRESET)
    crops, class_names = generate_vehicle_crops(6, 0)
    for crop, class_name in zip(crops[:30], ["bus", *class_names[1:]], strict=False):
        trainer.add(crop, class_name)
    trainer.train()
    initial_names = set(trainer.held_out)
    trainer.relabel("image 0", class_names[0])
    for crop, class_name in zip(crops[30:], class_names[30:], strict=True):
        trainer.add(crop, class_name)
    assert compute_score(trainer.train(), *generate_vehicle_crops(4, 1)) > 0.7
    assert initial_names <= set(trainer.held_out)


@pytest.mark.parametrize(
    ("misuse_trainer", "message"),
    [
        (lambda trainer: trainer.drop("unknown"), "no such image"),
        (lambda trainer: trainer.relabel("unknown", []), "no such image"),
        (lambda trainer: trainer.add(IMAGES[1], "ring"), "cannot be mixed"),
        (lambda trainer: trainer.train(0), "above zero"),
    ],
)
def test_trainer_rejects_invalid_call(misuse_trainer, message):
    with pytest.raises(fewparts.InputError, match=message):
        misuse_trainer(make_trainer(1))


def test_trainer_rejects_training_without_images():
    with pytest.raises(fewparts.InputError, match="no images"):
        fewparts.Trainer().train()


def test_trainer_adds_rescorer_in_first_call_with_enough_time():
    trainer = make_trainer(6, preset=replace(MINIMAL_PRESET, rescorer_step_count=10))
    assert trainer.train(seconds=1).pipeline.rescorer is None
    assert trainer.train().pipeline.rescorer is not None
