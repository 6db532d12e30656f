import sys

import numpy as np
import pytest

from kerasda.data import inspect, load
from tests.data.files import write, write_video


def moving(count, top=0):
    """A white square crosses a dark scene, a pixel a frame."""
    frames = np.full((count, 32, 64, 3), 40, np.uint8)
    for index, frame in enumerate(frames):
        frame[top : top + 8, index : index + 8] = 255
    return frames


def times(domain):
    return [float(name.rpartition("#t=")[2]) for name in domain.input_names]


@pytest.mark.parametrize(("name", "rate"), [("clip.mp4", 10), ("clip.mkv", 10), ("bare.h264", 25)])
def test_frames_are_sampled_evenly_up_to_the_limit(name, rate, tmp_path):
    domain = load(write_video(tmp_path / name, moving(50), rate), max_frames=5)
    assert times(domain) == pytest.approx(np.arange(0, 50, 10) / rate, abs=1.01 / rate)


def test_a_still_noisy_scene_gives_one_frame_unless_something_moves_in_the_region(tmp_path):
    sensor = np.random.default_rng(0).integers(0, 6, (20, 32, 64, 3), np.uint8)
    clip = write_video(tmp_path / "clip.mp4", moving(20) // 2 + sensor)
    assert len(load(clip)) == 20
    assert times(load(clip, region=(0, 16, 64, 16))) == [0]


def test_a_phone_held_upright_gives_upright_frames(tmp_path):
    clip = write_video(tmp_path / "clip.mov", moving(1), rotation=-90)
    assert inspect(clip)["sizes"] == {"32x64": 1}
    assert load(clip).pixels((64, 32))[0, :8, -8:].min() > 200


def test_clips_in_class_folders_are_labelled_and_grouped(tmp_path):
    for top, name in enumerate(["cat/1.mp4", "cat/2.mp4", "dog/1.mp4"]):
        write_video(tmp_path / "a" / name, moving(10, 8 * top))
    write(tmp_path / "a", ["dog/photo.png"])
    domain = load(tmp_path / "a", max_frames=6)
    assert domain.labels.tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert domain.groups.tolist() == [0, 0, 1, 1, 2, 2, 3]
    other = write_video(tmp_path / "b.mp4", moving(2, 24))
    assert load([tmp_path / "a", other], max_frames=6).groups.tolist()[-3:] == [3, 4, 4]


def test_deep_video_keeps_its_brightness(tmp_path):
    frames = [np.full((16, 16), value, np.uint16) for value in (29_000, 29_400, 31_000)]
    domain = load(write_video(tmp_path / "thermal.mkv", frames, rate=1))
    assert domain.pixels((1, 1))[:, 0, 0, 0].tolist() == [0, 51, 255]


def test_a_damaged_video_is_named_or_skipped(tmp_path, monkeypatch):
    write(tmp_path, {"cut.mp4": write_video(tmp_path / "good.mp4", moving(3)).read_bytes()[:200]})
    with pytest.raises(ValueError, match=r"Cannot read 1 .*cut\.mp4.*--skip-unreadable"):
        load(tmp_path)
    with pytest.warns(UserWarning, match=r"Skipped .*cut\.mp4"):
        assert len(load(tmp_path, skip_unreadable=True)) == 3
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ValueError, match="`video` extra"):
        load(tmp_path / "good.mp4")
