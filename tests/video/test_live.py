import contextlib
import itertools
import json
import signal
import socket
import ssl
import subprocess
import time

import pytest
from helpers.cli import COMMAND, run_cli
from helpers.files import list_ts_frame_offsets, save_video, shift_ts_timestamps
from helpers.mock_cameras import (
    PASSWORD,
    find_free_port,
    run_http_camera,
    run_rtsp_camera,
    serve_http,
)
from helpers.programs import require_program
from helpers.video_frames import CENTER_LINE, decode_file, draw_numbered_frames
from helpers.waiting import wait_until

import fewparts
from fewparts.utils.warning_log import WarningLog
from fewparts.video.live import READ_TIMEOUT_SECONDS, StreamSource


@pytest.mark.parametrize("run_camera", [run_http_camera, run_rtsp_camera], ids=["http", "rtsp"])
def test_count_keeps_totals_across_camera_restart(model, video_frames, tmp_path, run_camera):
    port = find_free_port()
    crossings = []
    with contextlib.ExitStack() as camera:
        url = camera.enter_context(run_camera(port, video_frames, tmp_path))
        video = fewparts.Video(url, seconds=40)
        counting = fewparts.count(model, video, [CENTER_LINE])
        for crossing in counting:
            crossings.append(crossing)
            if len(crossings) == 4:
                camera.close()
                time.sleep(2.5)  # Long enough to count as an outage.
                camera.enter_context(run_camera(port, video_frames, tmp_path))
            if len(crossings) == 8:
                break
    totals = counting.totals()
    assert totals["total"] == 8
    assert len({crossing.track for crossing in crossings}) == 8
    assert totals["observed"] < crossings[-1].seconds - 2
    assert "reconnecting" in video.problems.lines[0]
    assert PASSWORD not in repr([video.problems, crossings])


def test_stream_drops_frames_to_keep_slow_consumer_current(model, video_frames):
    lags = []
    with run_http_camera(find_free_port(), video_frames) as url:
        video = fewparts.Video(url, seconds=4)
        start_time = None
        for moment in fewparts.watch(model, video):
            start_time = start_time or time.monotonic()
            lags.append(time.monotonic() - start_time - moment.seconds)
            time.sleep(0.3)
    # Without dropping, these few frames would all be from the stream's first half second.
    assert video.dropped > 3 * len(lags)
    assert max(lags) < 1.5


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_stream_times_out_on_silent_camera(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        host = f"127.0.0.1:{silent_server.getsockname()[1]}"
        source = StreamSource(f"{scheme}://admin:{PASSWORD}@{host}/live", timeout_seconds=0.5)
        start_time = time.monotonic()
        with pytest.raises(fewparts.InputError, match=f"^{scheme}://{host}: ") as caught:
            next(source.read_frames(WarningLog(), 1))
    assert time.monotonic() - start_time < READ_TIMEOUT_SECONDS
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_count_reports_failed_connection_without_password(model_file, scheme):
    with serve_http(lambda _: b"not a video") as base_url:
        host = base_url.removeprefix("http://")
        url = f"{scheme}://admin:{PASSWORD}@{host}/live"
        result = run_cli("count", model_file, url, "--line", CENTER_LINE)
    assert result.has_error_line(f"{scheme}://{host}")
    assert PASSWORD not in result.stderr


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_count_log_keeps_all_crossings_after_signal(
    model_file, video_frames, tmp_path, stop_signal
):
    log_path = tmp_path / "crossings.jsonl"
    log_path.write_text('{"earlier": 1}\n')
    options = ["--line", CENTER_LINE, "-o", log_path, "--json", "--duration", "60"]
    with (
        run_http_camera(find_free_port(), video_frames) as url,
        subprocess.Popen(
            [*COMMAND, "count", model_file, url, *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A background job inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        try:
            wait_until(
                lambda: log_path.read_text().count("\n") >= 5 or process.poll() is not None,
                timeout=120,
            )
            process.send_signal(stop_signal)
            stdout, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    log_text = log_path.read_text()
    assert len([json.loads(line) for line in log_text.splitlines()]) == 5
    assert PASSWORD not in stdout + stderr + log_text
    if stop_signal != signal.SIGKILL:
        assert process.returncode == 0
        assert json.loads(stdout)["total"] == 4


@pytest.mark.parametrize("movflags", ["frag_keyframe+empty_moov", "frag_keyframe"])
def test_fragmented_mp4_is_live_and_appends_to_protected_log(
    model_file, video_frames, tmp_path, movflags
):
    video_path = save_video(tmp_path / "a.mp4", video_frames, muxer_options={"movflags": movflags})
    content = video_path.read_bytes()
    log_path = tmp_path / "log.csv"
    options = ["--line", CENTER_LINE, "-o", log_path]
    requested_paths = []

    def iter_chunks_slowly(path):
        requested_paths.append(path)
        chunk_size = len(content) // 20
        for offset in range(0, len(content), chunk_size):
            yield content[offset : offset + chunk_size]
            time.sleep(0.05)

    run_cli("count", model_file, video_path, *options)
    file_log = log_path.read_text()
    with serve_http(iter_chunks_slowly) as base_url:
        result = run_cli("count", model_file, f"{base_url}/a.mp4", *options, "--duration", 7)
    assert "reconnecting" in result.stderr
    assert len(requested_paths) > 1
    live_log = log_path.read_text()
    assert live_log.startswith(file_log)
    assert len(live_log) > len(file_log)

    assert run_cli("count", model_file, video_path, *options).has_error_line("a camera's counts")
    assert log_path.read_text() == live_log


@pytest.mark.parametrize("has_content_length", [True, False])
def test_stream_reads_served_file_once(model, video_frames, tmp_path, has_content_length):
    path = save_video(tmp_path / "a.mp4", video_frames, muxer_options={"movflags": "faststart"})
    content = path.read_bytes()
    with serve_http(lambda _: content if has_content_length else iter([content])) as base_url:
        video = fewparts.Video(f"{base_url}/a.mp4", seconds=20)
        assert len(list(fewparts.watch(model, video))) == 100
    assert not video.is_live


def test_stream_does_not_drop_burst_of_playlist_segment(video_frames, tmp_path):
    muxer_options = {"hls_time": "2", "hls_list_size": "0", "hls_flags": "omit_endlist"}
    save_video(tmp_path / "a.m3u8", video_frames + video_frames[:50], muxer_options=muxer_options)
    timestamps = []
    with serve_http(lambda path: (tmp_path / path[1:]).read_bytes()) as base_url:
        source = StreamSource(f"{base_url}/a.m3u8", max_seconds=20)
        for frame in itertools.islice(source.read_frames(WarningLog(), 1), 120):
            timestamps.append(frame.timestamp)
            time.sleep(0.01)
    assert source.is_live
    assert source.dropped_frame_count == 0
    assert timestamps[-1] == pytest.approx(119 / 25, abs=0.05)


def test_stream_repairs_timestamp_outliers(tmp_path):
    path = save_video(tmp_path / "a.ts", draw_numbered_frames(60))
    shifts = {0: 3600, 30: 3, 35: -3, 40: 21600, 41: 21600, 42: 21600}
    content = shift_ts_timestamps(path, shifts).read_bytes()

    def iter_chunks_in_real_time(_):
        for start, stop in itertools.pairwise([0, *list_ts_frame_offsets(content), None]):
            yield content[start:stop]
            time.sleep(0.04)

    with serve_http(iter_chunks_in_real_time) as base_url:
        source = StreamSource(f"{base_url}/live", max_seconds=20)
        frames = list(itertools.islice(source.read_frames(WarningLog(), 1), 50))
    expected = [frame.locator.frame_index / 25 for frame in frames]
    assert [frame.timestamp for frame in frames] == pytest.approx(expected, abs=0.01)


def test_stream_connects_to_rtsp_camera_without_tcp(tmp_path):
    with run_rtsp_camera(find_free_port(), draw_numbered_frames(1), tmp_path, "udp") as url:
        frame = next(StreamSource(url, max_seconds=20).read_frames(WarningLog(), 1))
    assert frame.read_pixels().shape == (32, 80, 3)


@pytest.mark.parametrize("name", ["a.ts", "a.m3u8"])
def test_stream_trusts_certificate_in_ssl_cert_file(tmp_path, monkeypatch, name):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = [require_program("openssl"), "req", "-x509", "-nodes", "-newkey", "ed25519"]
    command += ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, timeout=60)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate, key)
    save_video(tmp_path / name, draw_numbered_frames(20))
    with serve_http(lambda path: (tmp_path / path[1:]).read_bytes(), tls_context) as base_url:
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        with pytest.raises(fewparts.InputError, match="SSL_CERT_FILE"):
            decode_file(f"{base_url}/{name}", seconds=20)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        frames, _ = decode_file(f"{base_url}/{name}", seconds=20)
    assert len(frames) == 20
