import pytest
from helpers.cli import run_cli

import fewparts
from fewparts.redaction import get_url_origin, redact_url
from fewparts.utils.warning_log import WarningLog

# None of these has a scheme and a port that would let it connect.
MALFORMED_URLS = [
    "admin:SECRET@127.0.0.1/s",
    "admin:SECRET@cam",
    "admin:SECRET/127.0.0.1:9/s",
    "rtsp//127.0.0.1:9/admin/SECRET/1",
    "admin;SECRET@127.0.0.1",
    "adminSECRET@127.0.0.1/s",
    "rtsp:/admin:SECRET@127.0.0.1/s",
    "rtsp//admin:SECRET@127.0.0.1/s",
    "rtsp//admin:SECRET",
    "rtsp:admin:SECRET@127.0.0.1/s",
    "rtsp:\\\\admin:SECRET@127.0.0.1\\s",
    "RTSP:/admin:SECRET127.0.0.1/s",
    " rtsp:/admin:my SECRET 'word'@127.0.0.1/s",
    "rtsp:/admin:SECRET/x@127.0.0.1/s",
    "127.0.0.1/video.cgi?user=admin&pwd=SECRET",
    "127.0.0.1/user=admin_password=SECRET_channel=1.mp4",
]


@pytest.mark.parametrize(
    ("url_without_scheme", "expected_host"),
    [
        ("admin:p@ss_key=1@cam:554/1", "cam"),
        ("cam:554/user=admin_password=pass_channel=1", "cam"),
        ("admin:p@ss/w#rd?@cam:554/1", "…"),
        ("cam:554/video.cgi?loginuse=admin&loginpas=Admin@12345", "…"),
        ("admin:password127.0.0.1/live", "…"),
        ("admin:12345/127.0.0.1:9", "admin"),
        ("admin:p@[::1]:554/1", "[::1]:554"),
    ],
)
def test_get_url_origin_keeps_at_most_host_and_port(url_without_scheme, expected_host):
    assert get_url_origin(f"rtsp://{url_without_scheme}") == f"rtsp://{expected_host}"


@pytest.mark.parametrize("path", ["icon@2x.png", "C:\\shots\\icon@2x.png", "08:00:00.mp4"])
def test_redact_url_keeps_path_of_missing_file(path):
    assert redact_url(path) == path


def test_warning_log_redacts_stored_lines():
    warning_log = WarningLog(quiet=True)
    warning_log.log_warning("rtsp://admin:SECRET@127.0.0.1/s: timed out")
    assert warning_log.lines == ["rtsp://127.0.0.1: timed out"]


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:my SECRET word@127.0.0.1/s",
        "rtsp:/admin:my SECRET word@127.0.0.1/s",
        "rtsp//admin:SECRET word@127.0.0.1/s",
        "admin:SECRET 'and' SECRET word@127.0.0.1/s",
        "127.0.0.1/video.cgi?user=admin&pwd=my SECRET word",
    ],
)
def test_input_error_omits_password_with_spaces(url):
    message = str(fewparts.InputError(f"cannot read {url}: no such file; check icon@2x.png"))
    assert "SECRET" not in message
    assert message.startswith("cannot read ")
    assert message.endswith(": no such file; check icon@2x.png")


@pytest.mark.parametrize(
    "message",
    [
        "a.png: skipped at 08:00:00 beside icon@2x.png",
        "C:\\my shots\\icon@2x.png: no such file",
        "rtsp://127.0.0.1:554: lost; see icon@2x.png",
    ],
)
def test_input_error_keeps_message_without_credentials(message):
    assert str(fewparts.InputError(message)) == message


@pytest.mark.parametrize("url", MALFORMED_URLS)
def test_error_messages_omit_password(model, model_file, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for arguments in (
        ("count", model_file, url, "--line", "0,9,99,9"),
        ("count", model_file, url, "b.mp4", "--line", "0,9,99,9", "--json"),
        ("count", url, model_file),
        ("detect", model_file, url),
        ("frames", url),
        ("check", url),
        ("preview", "a.mp4", url),
        ("track", model_file, "a.mp4", "--fps", url),
        ("count", model_file, "a.mp4", "--anchor", url),
        (url,),
    ):
        result = run_cli(*arguments)
        assert result.status != 0, arguments
        assert "SECRET" not in result.stderr + result.stdout, arguments
    with pytest.raises(fewparts.InputError) as error_info:
        list(fewparts.watch(model, url))
    assert "SECRET" not in str(error_info.value)
