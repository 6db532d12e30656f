import tarfile
import unicodedata
import zipfile
from shutil import make_archive

import numpy as np
import pytest

from kerasda.data import archives, load
from tests.limits import little_memory_and_time
from tests.shifts import CLASSES, save_folder, shapes

IMAGES, LABELS = shapes(12, 0)


def contents(domain):
    names = [domain.class_names[label] for label in domain.labels]
    return sorted(zip(names, map(bytes, domain.pixels((8, 8))), strict=True))


EXPECTED = sorted(zip([CLASSES[label] for label in LABELS], map(bytes, IMAGES), strict=True))


@pytest.mark.parametrize("level", ["", "images", "export/v2"])
def test_class_folders_below_any_wrapping(level, tmp_path):
    save_folder(tmp_path / level, IMAGES, LABELS)
    assert contents(load(tmp_path)) == EXPECTED


def test_splits_nesting_links_and_clutter(tmp_path):
    root = tmp_path / "data"
    save_folder(root / "train", IMAGES[:6], LABELS[:6])
    save_folder(tmp_path / "elsewhere", IMAGES[6:], LABELS[6:], [f"{c}/day 1" for c in CLASSES])
    (root / "val").symlink_to(tmp_path / "elsewhere")
    (root / "train/bar/loop").symlink_to(root / "train")
    for name in (".DS_Store", "Thumbs.db", "._1.png", "__MACOSX/1.png", ".ipynb_checkpoints/1.png"):
        (root / "train/bar" / name).parent.mkdir(exist_ok=True)
        (root / "train/bar" / name).write_bytes(b"clutter")
    assert contents(load(root)) == EXPECTED


def test_a_flat_folder_says_why_it_has_no_labels(tmp_path):
    domain = load(save_folder(tmp_path, IMAGES))
    np.testing.assert_array_equal(domain.pixels((8, 8)), IMAGES)
    with pytest.raises(ValueError, match="not in class folders"):
        domain.required_labels()


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_archives(kind, tmp_path):
    save_folder(tmp_path / "in/photos", IMAGES, LABELS)
    assert contents(load(make_archive(tmp_path / "data", kind, tmp_path / "in"))) == EXPECTED


def test_zips_from_macos_and_powershell(tmp_path):
    image = next(save_folder(tmp_path / "in", IMAGES[:1]).iterdir())
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as zipped:
        for name in ("caf__/1.png", "tea\\1.png"):
            zipped.write(image, name)
    content = (tmp_path / "data.zip").read_bytes()
    (tmp_path / "data.zip").write_bytes(content.replace(b"caf__", "café".encode()))
    assert load(tmp_path / "data.zip").class_names == ["café", "tea"]
    (tmp_path / "data.zip").write_bytes(content.replace(b"caf__", "cafés".encode("cp850")))
    with pytest.raises(ValueError, match="not UTF-8"):
        load(tmp_path / "data.zip")


def test_an_archive_stays_inside_its_folder(tmp_path, monkeypatch):
    image = next(save_folder(tmp_path / "in", IMAGES[:1]).iterdir())
    monkeypatch.setattr(archives, "scratch_folder", lambda: tmp_path / "in")
    with tarfile.open(tmp_path / "up.tar", "w") as tarred:
        tarred.add(image, "../outside.png")
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as zipped:
        zipped.write(image, "../outside.png")
    with pytest.raises(ValueError, match=r"Cannot unpack .*up\.tar"):
        load(tmp_path / "up.tar")
    load(tmp_path / "up.zip")
    assert not (tmp_path / "outside.png").exists()


def test_an_archive_past_the_limit_is_refused_from_its_header(tmp_path):
    member = tarfile.TarInfo("huge.png")
    member.size = archives.MAX_UNPACKED_BYTES + 1
    (tmp_path / "huge.tar").write_bytes(member.tobuf())
    with little_memory_and_time(), pytest.raises(ValueError, match="unpacks to over"):
        load(tmp_path / "huge.tar")


def test_respelled_classes_match_and_sources_join(tmp_path):
    names = ["back_pack", "café", "Desk Lamp"]
    respelled = ["Back Pack", unicodedata.normalize("NFD", "CAFÉ"), "desk_lamp"]
    first = save_folder(tmp_path / "a", IMAGES, LABELS, names)
    second = save_folder(tmp_path / "b", IMAGES, LABELS, respelled)
    assert contents(load(second).with_classes(load(first).class_names)) == contents(load(first))
    assert contents(load([first, second])) == sorted(2 * contents(load(first)))


def test_an_ambiguous_or_unknown_class_is_named(tmp_path):
    domain = load(save_folder(tmp_path, IMAGES, LABELS))
    with pytest.raises(ValueError, match=r"'bar' .* any of 'Bar', 'BAR'"):
        domain.with_classes(["Bar", "BAR", "block", "pole"])
    with pytest.raises(ValueError, match="lacks: 'pole'"):
        domain.with_classes(["bar", "block"])
