"""Write datasets and videos for tests."""

import json
import struct
from fractions import Fraction

import av
import numpy as np
from PIL import Image

_FAST_X264_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "g": "10"}
_TS_PACKET_BYTES = 188
_TS_VIDEO_PID = 256
_TS_CLOCK_HZ = 90_000


def save_coco(directory, images, labels, name="labels.json"):
    directory.mkdir(parents=True, exist_ok=True)
    class_names = sorted({box[4] for boxes in labels for box in boxes})
    document = {
        "images": [],
        "annotations": [],
        "categories": [
            {"id": class_id, "name": class_name} for class_id, class_name in enumerate(class_names)
        ],
    }
    for index, (image, boxes) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(directory / f"{index}.png", compress_level=1)
        document["images"].append({"id": index, "file_name": f"{index}.png"})
        document["annotations"] += [
            {
                "image_id": index,
                "category_id": class_names.index(class_name),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for x1, y1, x2, y2, class_name in boxes
        ]
    (directory / name).write_text(json.dumps(document))
    return directory / name


def save_crops(directory, crops, class_names):
    for index, (crop, class_name) in enumerate(zip(crops, class_names, strict=True)):
        (directory / class_name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(crop).save(directory / class_name / f"{index}.png")
    return directory


def encode_frames(
    container,
    frames,
    times=None,
    codec="libx264",
    pixel_format="yuv420p",
    rotation=0,
    after_frame=None,
    flip=(),
    encoder_options=None,
    encoder_attributes=(),
):
    """Encode `frames` at 25 frames a second, or at `times` in seconds."""
    if encoder_options is None:
        encoder_options = _FAST_X264_OPTIONS if codec == "libx264" else {}
    stream = container.add_stream(codec, 25, encoder_options)
    encoder = stream.codec_context
    for index, pixels in enumerate(frames):
        if index == 0:
            encoder.height, encoder.width = pixels.shape[:2]
            encoder.pix_fmt = pixel_format
            encoder.time_base = Fraction(1, 1000)
            for name, value in dict(encoder_attributes).items():
                setattr(encoder, name, value)
            if rotation or flip:
                stream.set_display_rotation(rotation, **dict(flip))
        frame = av.VideoFrame.from_ndarray(
            np.ascontiguousarray(pixels), "rgb24" if pixels.ndim == 3 else pixel_format
        )
        frame.pts = round(1000 * (times[index] if times else index / 25))
        frame.time_base = Fraction(1, 1000)
        container.mux(stream.encode(frame))
        if after_frame:
            after_frame()
    container.mux(stream.encode())


def save_video(path, frames, metadata=(), container_format=None, muxer_options=None, **options):
    """Write a video file. `options` are those of `encode_frames`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", container_format, options=muxer_options) as container:
        container.metadata.update(dict(metadata))
        encode_frames(container, frames, **options)
    return path


def list_ts_frame_offsets(content):
    """Return the byte offset of each MPEG-TS packet that starts a video frame."""
    return [
        offset
        for offset in range(0, len(content), _TS_PACKET_BYTES)
        if struct.unpack_from(">H", content, offset + 1)[0] & 0x5FFF == 0x4000 | _TS_VIDEO_PID
    ]


def shift_ts_timestamps(path, shift_seconds):
    """Add `shift_seconds[index]` to the PTS and DTS of those frames of an MPEG-TS file."""
    content = bytearray(path.read_bytes())
    for index, offset in enumerate(list_ts_frame_offsets(content)):
        has_adaptation_field = content[offset + 3] & 0x20
        header = offset + 4 + (content[offset + 4] + 1 if has_adaptation_field else 0)
        has_dts = content[header + 7] >> 6 == 3
        for position in (header + 9, header + 14)[: 1 + has_dts]:
            top, high, low = struct.unpack_from(">BHH", content, position)
            ticks = (top >> 1 & 7) << 30 | high >> 1 << 15 | low >> 1
            ticks = (ticks + round(shift_seconds.get(index, 0) * _TS_CLOCK_HZ)) % 2**33
            top = top & 0xF1 | ticks >> 30 << 1
            high = ticks >> 14 & 0xFFFE | 1
            low = ticks << 1 & 0xFFFE | 1
            struct.pack_into(">BHH", content, position, top, high, low)
    path.write_bytes(content)
    return path
