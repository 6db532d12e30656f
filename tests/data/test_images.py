import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from kerasda.data import load
from kerasda_runtime import read_image
from tests.limits import little_memory_and_time

SIZE = (16, 16)
COLOUR = Image.new("RGB", (96, 64), "white")
COLOUR.paste((200, 30, 60), (0, 0, 48, 32))
GREY = COLOUR.convert("L")


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    COLOUR.rotate(90, expand=True).save(path, exif=exif, quality=95)


def transparent(path):
    pixels = np.array(COLOUR.convert("RGBA"))
    pixels[(pixels == 255).all(axis=-1)] = 0
    Image.fromarray(pixels).save(path)


WRITERS = {
    "rotated.jpg": rotated,
    "transparent.png": transparent,
    "cmyk.jpg": COLOUR.convert("CMYK").save,
    "palette.png": COLOUR.quantize(4).save,
    "plain.webp": lambda path: COLOUR.save(path, lossless=True),
    "plain.tiff": COLOUR.save,
    "写真, 1.BMP": COLOUR.save,
    "really a png.jpg": lambda path: COLOUR.save(path, "png"),
    "50 megapixels.jpg": lambda path: COLOUR.resize((8688, 5792), 0).save(path),
    "grey.png": GREY.save,
    "grey in 16 bits.png": lambda path: Image.fromarray(np.array(GREY, "uint16") * 257).save(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_ordinary_files_read_like_clean_ones(name, tmp_path):
    WRITERS[name](tmp_path / name)
    clean = (GREY if name.startswith("grey") else COLOUR).convert("RGB").resize(SIZE, 2)
    (pixels,) = load(tmp_path).pixels(SIZE)
    assert np.abs(pixels - np.array(clean, float)).mean() < 3
    np.testing.assert_array_equal(pixels, read_image(tmp_path / name, SIZE))


def test_heic_under_any_name_needs_its_extra(tmp_path, monkeypatch):
    pytest.importorskip("pillow_heif").from_pillow(COLOUR).save(tmp_path / "a.jpg")
    assert read_image(tmp_path / "a.jpg", SIZE)[0, 0] == pytest.approx([200, 30, 60], abs=8)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match="`heic` extra"):
        read_image(tmp_path / "a.jpg", SIZE)


def test_unreadable_files_are_listed_together_or_skipped(tmp_path):
    COLOUR.save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:-100])
    (tmp_path / "empty.png").touch()
    with pytest.raises(ValueError, match=r"Cannot read 2 .*cut\.jpg.*empty\.png"):
        load(tmp_path).pixels(SIZE)
    with pytest.warns(UserWarning, match="Skipped"):
        assert load(tmp_path, skip_unreadable=True).inputs == [tmp_path / "good.jpg"]


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    GREY.save(path := tmp_path / "huge.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with little_memory_and_time(), pytest.raises(ValueError, match=r"huge\.png.*exceeds limit"):
        read_image(path, SIZE)


def test_mixed_resampling_keeps_fine_detail_in_about_half_of_the_images(tmp_path):
    for index, noise in enumerate(
        np.random.default_rng(0).integers(0, 256, (40, 128, 128), "uint8")
    ):
        Image.fromarray(noise).save(tmp_path / f"{index}.png")
    plain, mixed = (
        x.pixels(SIZE).std(axis=(1, 2, 3))
        for x in (load(tmp_path), load(tmp_path).with_mixed_resampling(SIZE))
    )
    assert 10 < np.sum(mixed > 3 * plain) == np.sum(mixed != plain) < 30
