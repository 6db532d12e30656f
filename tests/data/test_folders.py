import tarfile
import unicodedata
import zipfile
from shutil import make_archive

import numpy as np
import pytest

from kerasda.data import archives, inspect, load
from tests.data.files import noise, rows_of, write
from tests.limits import full_disk, little_memory_and_time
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


def test_only_tar_files_need_pythons_safe_extraction(tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile, "data_filter")
    folder = save_folder(tmp_path / "images", shapes(3, 0)[0])
    assert len(load(make_archive(tmp_path / "a", "zip", folder))) == 3
    with pytest.raises(ValueError, match=r"needs Python 3\.11\.4"):
        load(make_archive(tmp_path / "a", "tar", folder))


def test_zips_from_macos_powershell_and_windows_explorer(tmp_path):
    images = save_folder(tmp_path / "in", IMAGES[:2]).iterdir()
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as zipped:
        for image, name in zip(images, ("caf__/1.png", "tea\\1.png"), strict=True):
            zipped.write(image, name)
    content = (tmp_path / "data.zip").read_bytes()
    (tmp_path / "data.zip").write_bytes(content.replace(b"caf__", "café".encode()))
    assert load(tmp_path / "data.zip").class_names == ["café", "tea"]
    (tmp_path / "data.zip").write_bytes(content.replace(b"caf__", "cafés".encode("cp850")))
    domain = load(tmp_path / "data.zip")
    assert domain.class_names == ["cafés", "tea"]
    assert domain.input_names[0] == f"{tmp_path}/data.zip/cafés/1.png"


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


@pytest.mark.parametrize(
    "splits",
    [
        ["training_set", "test_set"],
        ["seg_train/seg_train", "seg_test/seg_test"],
        ["TrainData", "Val2017/images", "extra"],
        ["train_1", "train_2"],
        ["data/TRAIN", "data/testset"],
    ],
)
def test_splits_under_any_usual_name_are_joined(splits, tmp_path):
    expected = {f"{split}/{name}/1.png": name for split in splits for name in ("cat", "dog")}
    assert rows_of(load(write(tmp_path, list(expected))), tmp_path) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["train", "car"],
        ["bullet_train", "freight_train"],
        ["train", "test tube", "cat"],
        ["A", "a"],
        ["mask", "no_mask"],
    ],
)
@pytest.mark.parametrize("level", ["", "train/"])
def test_classes_that_only_look_like_something_else(names, level, tmp_path):
    write(tmp_path, [f"{level}{name}/1.png" for name in names])
    assert load(tmp_path).class_names == sorted(names)


def test_a_split_with_one_class_takes_it_from_the_others(tmp_path):
    expected = {"train/cat/1.png": "cat", "train/dog/1.png": "dog", "val/dog/day/1.png": "dog"}
    assert rows_of(load(write(tmp_path, list(expected))), tmp_path) == expected


@pytest.mark.parametrize("folder", ["test", "test/test", "test/images", "test/unknown"])
def test_an_unlabelled_split_is_no_class(folder, tmp_path):
    write(tmp_path, ["train/cat/1.png", "train/dog/1.png", f"{folder}/1.png"])
    with pytest.raises(ValueError, match=rf"{folder}/1\.png is in no class folder"):
        load(tmp_path).required_labels()
    with pytest.warns(UserWarning, match=rf"left out .*{folder}/1\.png: no label"):
        assert load(tmp_path, labelled=True).class_names == ["cat", "dog"]
    assert len(load(tmp_path, labelled=False)) == 3


def test_folders_that_share_their_subfolders_are_questioned(tmp_path):
    write(
        tmp_path, [f"{site}/{name}/1.png" for site in ("oslo", "rome") for name in ("cat", "dog")]
    )
    with pytest.warns(UserWarning, match="each holds the folders 'cat', 'dog'"):
        load(tmp_path)


def test_one_class_in_two_spellings(tmp_path):
    write(
        tmp_path,
        ["train/hot dog/1.png", "train/hot dog/2.png", "train/cat/1.png", "val/Hot-Dog/1.png"],
    )
    with pytest.warns(UserWarning, match="Read 'Hot-Dog' as 'hot dog'"):
        assert load(tmp_path).labels.tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/1.jpg", "masks/1.png"),
        ("train/Images/a/1.jpg", "train/Labels/a/1.png"),
        ("train_images/1.jpg", "train_masks/1_mask.png"),
    ],
)
def test_images_beside_masks_are_never_classes(image, mask, tmp_path):
    report = inspect(write(tmp_path, [image, mask]))
    assert (report["task"], report["classes"]) == ("segmentation", {})
    assert load(tmp_path, labelled=False).inputs == [tmp_path / image]


def test_no_file_vanishes_in_silence(tmp_path):
    write(tmp_path, ["cat/1.jpg", "dog/1.jpg"])
    write(
        tmp_path,
        dict.fromkeys(["fox/1.dng", "cat/1.cr2", "dog/scan", "dog/2.jpg", "Thumbs.db"], "?"),
    )
    report = inspect(tmp_path)
    left_out = {
        each["path"].removeprefix(f"{tmp_path}/"): each["reason"] for each in report["left_out"]
    }
    assert left_out.keys() == {"fox/1.dng", "cat/1.cr2", "dog/scan", "dog/2.jpg"}
    assert "unreadable" in left_out["fox/1.dng"]
    assert report["classes"] == {"cat": 1, "dog": 1}
    with pytest.warns(UserWarning), pytest.raises(ValueError, match=r"Cannot read 2 .*1\.dng"):
        load(tmp_path).pixels((8, 8))
    with pytest.warns(UserWarning):
        assert load(tmp_path, skip_unreadable=True).class_names == ["cat", "dog"]


def test_an_image_under_two_classes_is_left_out_and_a_mere_copy_is_not(tmp_path):
    seeds = {"cat/1.bmp": 0, "dog/1.bmp": 0, "cat/2.bmp": 1, "cat/3.bmp": 1, "dog/2.bmp": 2}
    write(tmp_path, {name: noise(seed) for name, seed in seeds.items()})
    with pytest.warns(UserWarning, match=r"cat/1\.bmp, .*dog/1\.bmp: .* 'cat', 'dog'"):
        assert list(rows_of(load(tmp_path), tmp_path)) == list(seeds)[2:]
    assert inspect(tmp_path)["duplicates"] == [[f"{tmp_path}/cat/{n}.bmp" for n in (2, 3)]]
    assert len(load(tmp_path, labelled=False)) == 5


def test_classes_of_nothing_but_the_same_image_are_named_and_kept(tmp_path):
    with pytest.warns(UserWarning, match="Every image is under several"):
        assert len(load(write(tmp_path, dict.fromkeys(["a/1.png", "b/1.png"], noise(0))))) == 2


def test_a_full_temporary_folder_names_its_variable(tmp_path):
    archive = make_archive(tmp_path / "data", "zip", write(tmp_path / "in", ["1.bmp"]))
    with full_disk(100), pytest.raises(OSError, match="set TMPDIR"):
        load(archive)
    with full_disk(100), pytest.raises(OSError, match="set TMPDIR"):
        load(tmp_path / "in").pixels((8, 8))
