from pathlib import Path

import pytest
from helpers.files import save_video
from helpers.presets import FAST_PRESET, RESCORER_PRESET
from helpers.synthetic_images import generate_shape_images, generate_vehicle_crops
from hypothesis import settings

import fewparts
from fewparts.demo import street
from fewparts.demo.runner import run_demo

pytest_plugins = ["helpers.browsers"]

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


# The files that take longest for their number of tests. Started last, they would leave cores idle.
SLOW_FILES = ("test_accuracy.py", "test_model_export.py", "test_page.py", "test_docs.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.fixture(autouse=True)
def isolate_user_directories(tmp_path_factory, monkeypatch):
    """Give each test its own cache and state directory, apart from other tests' and the user's."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: directory)
    monkeypatch.setattr("platformdirs.user_state_path", lambda *_, **__: directory)
    for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(directory))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The result of `fewparts demo`."""
    return run_demo(tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="session")
def model(model_file):
    return fewparts.load(model_file)


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """A copy of the demo's detector, as release 0.2 trained it."""
    stored = Path(__file__).parent / "models/format-2-demo.fewparts"
    return stored.copy(tmp_path_factory.mktemp("model") / "street.fewparts")


@pytest.fixture(scope="session")
def rescored_model(model):
    """A detector with a rescorer, for the same streets and classes as `model`."""
    images, labels = street.generate_labeled_images(16, 0)
    return fewparts.train(images, labels, classes=model.classes, effort=RESCORER_PRESET)


@pytest.fixture(scope="session")
def street_dataset():
    """Street images that no model was trained on, and their labels."""
    return street.generate_labeled_images(8, 77)


@pytest.fixture(scope="session")
def sample_image(street_dataset):
    """The image of `street_dataset` with the most labels."""
    return max(zip(*street_dataset, strict=True), key=lambda sample: len(sample[1]))[0]


@pytest.fixture(scope="session")
def classifier():
    return fewparts.train(*generate_vehicle_crops(14, 0), effort=FAST_PRESET)


@pytest.fixture(scope="session")
def tree_model():
    crops, class_names = generate_vehicle_crops(14, 0)
    return fewparts.train(crops, class_names, categoriser="tree", parts=20, effort=FAST_PRESET)


@pytest.fixture(scope="session")
def histogram_tree_model():
    """A detector with Villamizar's proposal generator and Nowak and Jurie's class tree."""
    images, labels = generate_shape_images(10, 0)
    return fewparts.train(
        images, labels, detector="histogram", categoriser="tree", parts=30, effort=FAST_PRESET
    )


@pytest.fixture(scope="session")
def video_frames():
    """Frames in which two vehicles cross the middle in each direction."""
    return list(street.generate_traffic(3, vehicles_per_lane=1)[0])[:100]


@pytest.fixture(scope="session")
def video_file(video_frames, tmp_path_factory):
    return save_video(tmp_path_factory.mktemp("clip") / "clip.mp4", video_frames)
