import numpy as np
import tifffile
from helpers.cli import run_cli
from helpers.files import save_video
from helpers.synthetic_images import generate_noise
from PIL import Image

import fewparts


def test_frames_command_selects_from_day_and_night(video_frames, tmp_path):
    night_images = [image // 4 for image in video_frames[::4]]
    save_video(tmp_path / "day.mp4", video_frames, times=list(range(100)))
    save_video(tmp_path / "night.mp4", night_images, times=list(range(25)))
    assert run_cli("frames", tmp_path, "-o", tmp_path / "out", "--count", 6).status == 0
    video_names = [path.name.split("-")[0] for path in (tmp_path / "out").iterdir()]
    assert len(video_names) == 6
    assert set(video_names) == {"day", "night"}


def test_pick_frames_saves_8_bit_copies_and_16_bit_originals(tmp_path):
    images = [
        np.kron(generate_noise(seed, 6, 8), np.ones((8, 8))).astype(np.uint16) * 7 + 30_001
        for seed in range(5)
    ]
    path = save_video(tmp_path / "a.mkv", images, codec="ffv1", pixel_format="gray16le")
    *_, copy_path = fewparts.pick_frames(str(path), tmp_path / "out", 5)
    assert np.ptp(Image.open(copy_path)) > 100
    original = tifffile.imread(tmp_path / "out/16-bit" / f"{copy_path.stem}.tif")
    np.testing.assert_array_equal(original, images[-1])


def test_pick_frames_adds_only_frames_with_new_content(video_frames, tmp_path):
    for images in (video_frames[41:50], video_frames[41:50], video_frames[91:]):
        fewparts.pick_frames(save_video(tmp_path / "a.mp4", images), tmp_path / "out", 1)
    assert len(list((tmp_path / "out").iterdir())) == 2
