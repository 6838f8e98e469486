import pytest

from fewparts.io.files import WriteError
from fewparts.io.row_log import open_row_log


@pytest.mark.parametrize(
    ("existing", "append", "expected"),
    [
        ("", True, "a,b\n3,\n"),
        ("a,b\n1,2\n", True, "a,b\n1,2\n3,\n"),
        ("a,b\n1,", True, "a,b\n1,\n3,\n"),
        ("a,b\n1,2\n", False, "a,b\n3,\n"),
    ],
    ids=["empty", "complete", "truncated", "replaced"],
)
def test_row_log_flushes_rows_after_one_header(tmp_path, existing, append, expected):
    path = tmp_path / "log.csv"
    path.write_text(existing)
    with open_row_log(path, ("a", "b"), as_json_lines=False, append=append) as write_rows:
        write_rows([{"a": 3}])
        assert path.read_text() == expected


@pytest.mark.parametrize("append", [False, True])
def test_row_log_ends_at_whole_row_when_file_cannot_grow(tmp_path, append):
    resource = pytest.importorskip("resource")
    path = tmp_path / "log.csv"
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    with open_row_log(path, ("a", "b"), as_json_lines=False, append=append) as write_rows:
        write_rows([{"a": 1, "b": 2}])
        with pytest.raises(WriteError, match=r"log\.csv: cannot write"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (12, hard_limit))
            try:
                write_rows([{"a": 1000, "b": 2000}])
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert path.read_text() == "a,b\n1,2\n"
