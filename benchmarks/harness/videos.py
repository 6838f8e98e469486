"""Build long test videos."""

from pathlib import Path

import av


def repeat_video(source_path: Path, output_path: Path, repeat_count: int) -> None:
    """Write `repeat_count` consecutive copies of a video to one file, without re-encoding it."""
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        source_stream = source.streams.video[0]
        assert source_stream.duration is not None
        output_stream = output.add_stream_from_template(source_stream)
        for repeat_index in range(repeat_count):
            offset = repeat_index * source_stream.duration
            source.seek(0)
            for packet in source.demux(source_stream):
                if packet.pts is None or packet.dts is None or not packet.size:
                    continue  # The empty packet that marks the end of the stream.
                packet.pts += offset
                packet.dts += offset
                packet.stream = output_stream
                output.mux(packet)


def read_video_length(path: Path) -> tuple[int, float]:
    """Return the frame count and the seconds that the video's header declares."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        assert stream.duration is not None
        assert stream.time_base is not None
        return stream.frames, float(stream.duration * stream.time_base)
