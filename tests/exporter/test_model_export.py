"""Build and run an export for every target, and compare it with the Python package."""

import dataclasses
import platform
import runpy
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from helpers.browsers import parametrize_browsers
from helpers.cli import SUBPROCESS_TIMEOUT_SECONDS, run_cli
from helpers.programs import require_program
from PIL import ExifTags, Image
from playwright.sync_api import expect

import fewparts

TEST_DIRECTORY = Path(__file__).parent
# These need escaping in CSV, C and HTML.
CLASS_NAMES = ('car, "small"', "=lorry??/\\", "<b>büs</b>")
QEMU_ARM = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
# The target, and the command that runs its example.
PLATFORMS = {
    "host": ("x86-64", ["./example"]),
    "AVX2": ("x86-64", ["qemu-x86_64", "-cpu", "Haswell", "./example"]),
    "SSE4": ("x86-64", ["qemu-x86_64", "-cpu", "Nehalem", "./example"]),
    "Raspberry Pi 4": ("arm64", [*QEMU_ARM, "cortex-a72", "./example"]),
    "Raspberry Pi 5": ("arm64", [*QEMU_ARM, "cortex-a76", "./example"]),
    "node": ("wasm", ["node", "example.mjs"]),
}
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86 programs")


def run_program(directory, program, *arguments):
    """Run `program` in `directory`, assert that it succeeds, and return its standard output."""
    if not program.startswith("./"):
        require_program(program)
    process = subprocess.run(
        [program, *arguments],
        cwd=directory,
        capture_output=True,
        text=True,
        timeout=SUBPROCESS_TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def export_root(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture(autouse=True)
def share_object_cache(isolate_user_directories, export_root, monkeypatch):
    """Compile each variant once for the whole module."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: export_root)


@pytest.fixture(scope="module")
def model_paths(export_root, rescored_model, classifier):
    dataclasses.replace(rescored_model, classes=CLASS_NAMES).save(export_root / "detector")
    classifier.save(export_root / "classifier")
    dataclasses.replace(rescored_model, channel=2, value_range=(100.0, 900.0)).save(
        export_root / "channel"
    )
    return {
        "channel": export_root / "channel",
        "detector": export_root / "detector",
        "classifier": export_root / "classifier",
        "format 1": TEST_DIRECTORY.parent / "models/format-1-streets.fewparts",
    }


@pytest.fixture(scope="module")
def build_export(export_root, model_paths):
    """A function that exports a model, builds its example, and returns the directory."""

    @cache
    def export_and_build(model_name, target):
        directory = export_root / f"{model_name} for {target}"
        result = run_cli("export", model_paths[model_name], "-o", directory, "--target", target)
        assert result.status == 0, result.stderr
        if target == "arm64":
            require_program("aarch64-linux-gnu-gcc")
        if target != "wasm":
            run_program(directory, "make")
        return directory

    return export_and_build


@pytest.fixture(scope="module")
def image_paths(export_root, sample_image):
    image = Image.fromarray(sample_image)
    images = {
        "color.ppm": image,
        "gray.pgm": image.convert("L"),
        "resized.ppm": image.resize((1001, 667)),
        "tiled.ppm": Image.fromarray(np.tile(sample_image, (1, 3, 1))),
        "faint.ppm": Image.fromarray(sample_image // 5 + 90),
        "cropped.ppm": image.crop((90, 180, 191, 251)),
    }
    for name, variant in images.items():
        variant.save(export_root / name)
    return [export_root / name for name in images]


@pytest.fixture
def python_wrapper(build_export):
    return runpy.run_path(build_export("detector", "x86-64") / "fewparts_model.py")["Model"]()


@pytest.mark.parametrize(
    ("model_name", "platform_name"),
    [*(("detector", name) for name in PLATFORMS), ("classifier", "node"), ("format 1", "node")],
)
def test_example_output_matches_cli(
    model_name, platform_name, model_paths, build_export, image_paths
):
    target, command = PLATFORMS[platform_name]
    subcommand = "classify" if model_name == "classifier" else "detect"
    expected_lines = run_cli(subcommand, model_paths[model_name], *image_paths).stdout.splitlines()
    assert len(expected_lines) > len(image_paths)
    output = run_program(build_export(model_name, target), *command, *image_paths)
    assert output.splitlines() == expected_lines


def test_library_validates_arguments_and_stays_in_bounds(build_export, image_paths):
    directory = build_export("detector", "x86-64")
    source = TEST_DIRECTORY / "test_arguments.c"
    run_program(directory, "cc", "-g", "-I.", source, "libfewparts.a", "-o", "test_arguments")
    run_program(directory, "./test_arguments", image_paths[0])
    valgrind = "valgrind", "--error-exitcode=1", "--leak-check=full"
    for program in ("./test_arguments", "./example"):
        run_program(directory, *valgrind, program, image_paths[0])


@pytest.mark.parametrize("target", ["x86-64", "arm64"])
def test_library_is_small_and_needs_only_libc(target, build_export):
    directory = build_export("detector", target)
    undefined_symbols = run_program(directory, "nm", "-uD", "libfewparts.so").split()[1::2]
    assert set(undefined_symbols) <= {"getauxval", "memcpy", "memmove", "memset"}
    assert (directory / "libfewparts.a").stat().st_size < 2e6


def test_python_wrapper_matches_model_on_many_threads(
    python_wrapper, rescored_model, street_dataset
):
    assert python_wrapper.classes == CLASS_NAMES
    assert python_wrapper.threshold == rescored_model.threshold
    images = [image[index:, index:] for index, image in enumerate(street_dataset[0])] * 3

    def detect_as_bgr(image):
        return python_wrapper.detect(image[..., ::-1], 0, bgr=True)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(detect_as_bgr, images, timeout=SUBPROCESS_TIMEOUT_SECONDS))
    for image, detections in zip(images, results, strict=True):
        expected = rescored_model.detect(image, 0)
        np.testing.assert_array_equal(detections.xyxy, expected.xyxy)
        np.testing.assert_array_equal(detections.confidence, expected.confidence)
        np.testing.assert_array_equal(detections.class_id, expected.class_id)


def test_library_result_is_independent_of_workspace_content(python_wrapper, sample_image):
    rng = np.random.default_rng(0)
    for image in (sample_image, sample_image[3:, 5:], sample_image[90:251, 90:191, 1]):
        expected = python_wrapper.detect(image, 0)
        workspace = python_wrapper._get_workspace(0)
        for content in (0, 255, np.frombuffer(rng.bytes(len(workspace)), np.uint8)):
            workspace[:] = content
            np.testing.assert_equal(python_wrapper.detect(image, 0), expected)


def test_python_wrapper_rejects_invalid_images(python_wrapper, sample_image):
    for invalid_image in (sample_image / 255, sample_image[:0], sample_image[..., :2]):
        with pytest.raises(ValueError, match="image must"):
            python_wrapper.detect(invalid_image)


@parametrize_browsers
def test_page_runs_model_on_selected_image(
    browser, build_export, rescored_model, sample_image, tmp_path
):
    Image.fromarray(sample_image).save(tmp_path / "street.png")
    (tmp_path / "notes.png").write_text("not an image")
    handler = partial(SimpleHTTPRequestHandler, directory=build_export("detector", "wasm"))
    page = browser.new_page()
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        expect(page.locator("#status")).to_have_text("Ready.")
        server.shutdown()
    expect(page.locator("#classes")).to_have_text(", ".join(CLASS_NAMES))

    page.set_input_files("#file", tmp_path / "street.png")
    counts = zip(
        CLASS_NAMES, np.bincount(rescored_model.detect(sample_image).class_id), strict=False
    )
    summary = ", ".join(f"{name}: {count}" for name, count in counts if count)
    expect(page.locator("#status")).to_contain_text(f"{summary} (")

    page.set_input_files("#file", tmp_path / "notes.png")
    expect(page.locator("#status")).to_contain_text("notes.png: this browser cannot read it")

    image = Image.fromarray(sample_image)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.jpg", exif=exif, quality=98)
    image.save(tmp_path / "rotated.webp", exif=exif)
    image.save(tmp_path / "rotated.png", exif=exif)
    image.convert("CMYK").save(tmp_path / "cmyk.jpg")
    Image.fromarray(sample_image[..., 1].astype(np.uint16) + 7000).save(tmp_path / "deep.png")
    image.putalpha(128)
    image.save(tmp_path / "transparent.png")
    for name, expected_text in {
        "rotated.jpg": f"{summary} (",
        "rotated.webp": "rotated.webp: its orientation",
        "rotated.png": "rotated.png: its orientation",
        "cmyk.jpg": "cmyk.jpg: it is CMYK",
        "deep.png": "deep.png: it has more than 8 bits",
        "transparent.png": "transparent.png: it has transparent pixels",
    }.items():
        page.set_input_files("#file", tmp_path / name)
        expect(page.locator("#status")).to_contain_text(expected_text)


def test_export_of_channel_model_refuses_color_image(build_export, sample_image):
    directory = build_export("channel", "x86-64")
    wrapper = runpy.run_path(directory / "fewparts_model.py")["Model"]()
    assert len(wrapper.detect(sample_image[..., 1], 0).xyxy)
    with pytest.raises(ValueError, match="one channel"):
        wrapper.detect(sample_image)
    readme = (directory / "README.md").read_text()
    assert "channel 2" in readme
    assert "100.0 to 0 and 900.0 to 255" in readme


def test_export_keeps_edited_file_unless_overwrite(model_paths, tmp_path):
    options = "-o", tmp_path, "--target", "wasm"
    for model_name in ("detector", "format 1"):
        assert run_cli("export", model_paths[model_name], *options).status == 0
    (tmp_path / "example.mjs").write_text("edited")
    result = run_cli("export", model_paths["detector"], *options)
    assert result.has_error_line("example.mjs", "--overwrite")
    assert (tmp_path / "example.mjs").read_text() == "edited"
    assert run_cli("export", model_paths["detector"], *options, "--overwrite").status == 0


def test_export_rejects_class_tree(tree_model, tmp_path):
    with pytest.raises(fewparts.InputError, match="--categoriser tree"):
        fewparts.export(tree_model, tmp_path, "wasm")
    assert not list(tmp_path.iterdir())


def test_export_rejects_unknown_target(model, tmp_path):
    with pytest.raises(fewparts.InputError, match="x86-64"):
        fewparts.export(model, tmp_path, "riscv")
    assert not list(tmp_path.iterdir())
