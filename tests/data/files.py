"""Writes the files that cameras and annotation tools make."""

import struct
import zlib

import av
import numpy as np
from PIL import Image


def noise(seed, height=12, width=12):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def write(root, files):
    """Writes each name's text, bytes or pixels. A list of names gets images that all differ."""
    if not isinstance(files, dict):
        files = {name: noise(zlib.crc32(name.encode())) for name in files}
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def rows_of(domain, root):
    """Returns each input's name below the root, with its class."""
    names = [name.removeprefix(f"{root}/") for name in domain.input_names]
    labels = [domain.class_names[label] for label in domain.required_labels()]
    return dict(zip(names, labels, strict=True))


def deep_colour_png(pixels):
    """Returns a PNG file of 16-bit RGB, which Pillow cannot write."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def write_video(path, frames, rate=10, rotation=0):
    """Writes RGB frames with H.264, or 16-bit grey ones without loss."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_deep = frames[0].dtype == np.uint16
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1" if is_deep else "libx264", rate)
        codec = stream.codec_context
        codec.height, codec.width = frames[0].shape[:2]
        codec.pix_fmt = "gray16le" if is_deep else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "gray16le" if is_deep else "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
