import io

import pytest

from fewparts import InputError
from fewparts.io.tables import CsvWriter, write_csv


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream_type", "expected_row"),
    [(io.StringIO, "'=1,-1,,\x1b"), (TerminalStream, "'=1,-1,,\\x1b")],
)
def test_csv_writer_escapes_cells(stream_type, expected_row):
    stream = stream_type()
    CsvWriter(stream, ("a", "b", "c", "d")).write_rows([("=1", -1, None, "\x1b")])
    assert stream.getvalue() == f"a,b,c,d\n{expected_row}\n"


def test_write_csv_writes_nothing_if_first_row_fails():
    def fail_to_read(path):
        raise InputError(path)

    stream = io.StringIO()
    with pytest.raises(InputError):
        write_csv(stream, ("a",), map(fail_to_read, ["bad.png"]))
    assert stream.getvalue() == ""
