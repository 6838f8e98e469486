"""What an interrupted write leaves in the output directory."""

import contextlib
import os

import pytest

from fewparts.io.files import remove_temporary_files, write_atomically, write_file


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="only Linux has unnamed files")
def test_write_file_has_no_temporary_name_while_syncing(tmp_path, monkeypatch):
    path = tmp_path / "labels.json"
    path.write_text("old")
    path.chmod(0o600)
    listings = []
    monkeypatch.setattr(os, "fsync", lambda _: listings.append(list(tmp_path.iterdir())))
    write_file(path, b"new")
    assert listings == [[path], [path]]  # The file is synced, and then its directory.
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600


def test_remove_temporary_files_keeps_those_of_other_outputs(tmp_path):
    with contextlib.ExitStack() as stack:
        stale_path = stack.enter_context(write_atomically(tmp_path / "labels.json"))
        other_path = stack.enter_context(write_atomically(tmp_path / "other.json"))
        (tmp_path / ".fewparts-0123456789ab.json").touch()
        remove_temporary_files(tmp_path, ["labels.json"])
        assert list(tmp_path.iterdir()) == [other_path]
        stale_path.touch()  # Lets the block end without an error.
