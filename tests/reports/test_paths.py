import pytest

from fewparts.reports.paths import format_command_path, hide_directories


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ann/my data (2)/day/a.jpg: damaged", "day/a.jpg: damaged"),
        ("not found: 2 (/srv/a/b/1.jpg, /srv/a/c/2.jpg)", "not found: 2 (b/1.jpg, c/2.jpg)"),
        ("both /srv/a/1.jpg and /srv/b/1.jpg match", "both a/1.jpg and b/1.jpg match"),
        (r"C:\Users\Ann Lee\day\a.jpg: damaged", r"day\a.jpg: damaged"),
        ("day/night/a.jpg at 5 km/h, 1 / 2", "day/night/a.jpg at 5 km/h, 1 / 2"),
        ("rtsp://camera:554", "rtsp://camera:554"),
    ],
)
def test_hide_directories_shortens_only_absolute_paths(text, expected):
    assert hide_directories(text) == expected


def test_format_command_path_is_relative_to_working_directory(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    assert format_command_path(str(tmp_path / "data/day/a.jpg")) == "../data/day/a.jpg"
    assert format_command_path("/elsewhere/ann/day/a.jpg") == "…/day/a.jpg"
    assert format_command_path("-a.jpg") == "./-a.jpg"
