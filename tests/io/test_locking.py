import pytest

from fewparts import InputError
from fewparts.io.locking import lock_file


def test_lock_file_excludes_second_holder_through_symlink(tmp_path):
    path = tmp_path / "log.csv"
    link = tmp_path / "link.csv"
    link.symlink_to(path)
    with (
        lock_file(path, "busy"),
        pytest.raises(InputError, match=r"link\.csv: busy"),
        lock_file(link, "busy"),
    ):
        pass


def test_lock_file_is_reusable_and_leaves_no_file(tmp_path):
    for _ in range(2):
        with lock_file(tmp_path / "log.csv", "busy"):
            pass
    assert list(tmp_path.iterdir()) == []


def test_lock_file_reports_unwritable_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write"), lock_file(tmp_path / "file/log", "busy"):
        pass
