"""Run the docs' examples, on synthetic files with the names that they use."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers.cli import run_cli
from helpers.files import save_coco, save_crops, save_video
from helpers.presets import MINIMAL_PRESET, use_fast_training
from helpers.synthetic_images import generate_vehicle_crops
from PIL import Image

import fewparts
from fewparts.demo import street
from fewparts.experiments.grid import ExperimentGrid, override_grid

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SCENE_BLOCK = re.compile(r"^```yaml\n(lines:.*?)^```", re.DOTALL | re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
SMALL_GRID = ExperimentGrid(
    fold_count=2, max_crop_count=20, part_budgets=(40, 60), default_part_counts=(16,)
)


def list_example_pages():
    """Return a parameter for each page with examples, in today's docs and in each release's.

    A released page whose examples are all unchanged in today's docs would repeat the same run.
    """
    pages = {}
    for path in (*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("tests/released/*.md"))):
        text = path.read_text("utf-8")
        if blocks := CODE_BLOCK.findall(text):
            key = (*blocks, *SCENE_BLOCK.findall(text))
            pages.setdefault(key, pytest.param(text, id=path.name))
    return list(pages.values())


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, street_dataset, sample_image, model_file):
    directory = tmp_path_factory.mktemp("examples")
    images, labels = street_dataset
    for name in ("labels.json", "other-day.json", "night.json"):
        save_coco(directory, images, labels, name)
    shutil.copy(model_file, directory / "road.fewparts")
    Image.fromarray(sample_image).save(directory / "frame.png")
    save_coco(directory / "frames", images[:2], labels[:2]).unlink()
    save_crops(directory / "crops", *generate_vehicle_crops(4, 0))
    frames = list(street.generate_traffic(3, vehicles_per_lane=1)[0])[40:80]
    for name in ("road.mp4", "footage/20270131_080000.mp4", "footage/20270131_090000.mp4"):
        save_video(directory / name, frames)
    return directory


@pytest.mark.parametrize("page_text", list_example_pages())
def test_docs_examples_run(page_text, example_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "files"))
    for scene_text in SCENE_BLOCK.findall(page_text):
        Path("scene.yaml").write_text(scene_text, "utf-8")
    namespace = {}
    with use_fast_training(MINIMAL_PRESET), override_grid(SMALL_GRID):
        for language, code in CODE_BLOCK.findall(page_text):
            if language == "python":
                exec(code, namespace)
            for command in re.findall(r"^fewparts (.*)", code, re.MULTILINE):
                result = run_cli(*shlex.split(command))
                assert result.status == 0, (command, result.stderr)


def test_docs_links_resolve():
    for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target, anchor in RELATIVE_LINK.findall(path.read_text("utf-8")):
            linked_path = path.parent / target if target else path
            assert linked_path.is_file(), (path, target)
            if anchor:
                heading = f"# {anchor.replace('-', ' ')}\n"
                assert heading in linked_path.read_text("utf-8").lower(), (path, anchor)


def test_api_reference_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert set(re.findall(r"^::: fewparts\.(\w+)$", text, re.MULTILINE)) >= set(fewparts.__all__)
