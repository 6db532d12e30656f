import hashlib
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from kerasda.data import inspect, load
from kerasda_runtime import read_image
from tests.data.files import deep_colour_png, noise, write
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
    for index, grain in enumerate(
        np.random.default_rng(0).integers(0, 256, (40, 128, 128), "uint8")
    ):
        Image.fromarray(grain).save(tmp_path / f"{index}.png")
    plain, mixed = (
        x.pixels(SIZE).std(axis=(1, 2, 3))
        for x in (load(tmp_path), load(tmp_path).with_mixed_resampling(SIZE))
    )
    assert 10 < np.sum(mixed > 3 * plain) == np.sum(mixed != plain) < 30


RAMP = np.linspace(0, 1, 256).reshape(16, 16)
DEEP = {
    "10 bits.png": lambda shares: (shares * 1023).round().astype("uint16"),
    "12 bits.tif": lambda shares: (shares * 4095).round().astype("uint16"),
    "14 bits in colour.png": lambda shares: deep_colour_png(np.dstack([shares * 16383] * 3)),
    "thermal.tif": lambda shares: (29_000 + shares * 1500).astype("uint16"),
    "shares.tif": np.float32,
    "degrees.tif": lambda shares: np.float32(shares * 40 - 10),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_pixels_share_one_range_so_a_dim_image_stays_dim(name, tmp_path):
    write(tmp_path, {f"a {name}": DEEP[name](RAMP), f"b {name}": DEEP[name](RAMP / 5)})
    domain = load(tmp_path)
    assert np.abs(domain.pixels(SIZE)[..., 1] - 255 * np.stack([RAMP, RAMP / 5])).max() <= 1
    assert np.abs(load(tmp_path).take([1]).pixels(SIZE)[0, ..., 1] - 51 * RAMP).max() <= 1


def test_stuck_and_undefined_pixels_do_not_set_the_range(tmp_path):
    pixels = np.float32(29_000 + RAMP * 1500)
    pixels[3, 3], pixels[8, 8], pixels[9, 2] = 0, 65_535, np.nan
    domain = load(write(tmp_path, {"1.tif": pixels}))
    assert domain.preprocessing.pixel_range == (29_000, 30_500)


def test_deep_arrays_are_cropped_and_scaled_like_files(tmp_path):
    np.savez(tmp_path / "a.npz", x=DEEP["10 bits.png"](RAMP)[None])
    domain = load(tmp_path / "a.npz", region=(0, 4, 16, 12))
    assert domain.preprocessing.pixel_range == (0, 1023)
    assert np.abs(domain.pixels((12, 16))[0, ..., 0] - 255 * RAMP[4:]).max() <= 1


def test_a_digest_changes_only_if_the_pixels_do(tmp_path):
    write(tmp_path, {"deep.png": DEEP["10 bits.png"](RAMP), "plain.png": noise(0)})
    first, second = (load(tmp_path, pixel_range=(0, white)).digests for white in (1023, 4095))
    assert first[0] != second[0]
    assert first[1] == second[1] == hashlib.sha256((tmp_path / "plain.png").read_bytes()).digest()
    assert load(tmp_path, region=(0, 0, 8, 8)).digests[1] != first[1]


def test_a_region_is_cut_from_the_upright_image(tmp_path):
    rotated(tmp_path / "1.jpg")
    domain = load(tmp_path, region=(4, 4, 40, 24))
    assert np.abs(domain.pixels(SIZE) - np.array([200, 30, 60])).max() < 12
    assert (domain.typical_side(), inspect(tmp_path)["sizes"]) == (40, {"96x64": 1})
    with pytest.raises(ValueError, match=r"1\.jpg: the region .* does not fit in 96x64"):
        load(tmp_path, region=(90, 0, 10, 10)).pixels(SIZE)
    with pytest.raises(ValueError, match="A region is"):
        load(tmp_path, region=(0, 0, 0, 10))


def test_odd_exif_blocks_lose_no_image(tmp_path):
    # Beside the orientation stands a GPS version written as text, which Pillow cannot save again.
    entries = struct.pack("<HHHIIHHIII", 2, 0x0112, 3, 1, 6, 0x8825, 4, 1, 38, 0)
    gps = struct.pack("<HHHI4sI", 1, 0, 2, 4, b"220", 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + entries + gps
    COLOUR.rotate(90, expand=True).save(tmp_path / "1.jpg", exif=exif, quality=95)
    COLOUR.save(tmp_path / "2.png", exif=b"Exif\0\0no TIFF header")
    assert np.abs(load(tmp_path).pixels(SIZE) - np.array(COLOUR.resize(SIZE, 2), int)).mean() < 3


def test_a_white_drawing_on_a_clear_ground_keeps_its_shape(tmp_path):
    pixels = np.full((*SIZE, 4), 255, np.uint8)
    pixels[:, 8:, 3] = 0
    write(tmp_path, {"1.png": pixels, "2.png": pixels[..., :3]})
    np.testing.assert_array_equal(load(tmp_path).pixels(SIZE)[0, ..., 0], pixels[..., 3])
    assert inspect(tmp_path)["blank"] == [str(tmp_path / "2.png")]
