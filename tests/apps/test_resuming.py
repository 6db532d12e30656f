"""The recipe for photos, killed for real in each of its phases."""

import json
import os
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import keras
import pytest

from kerasda_apps.adaptation import WORK_FOLDER
from kerasda_export import folder
from tests.apps.test_cli import KERASDA, call
from tests.shifts import same_weights, save_folder, shapes

ADAPT = "adapt --source source --target target --teacher resnet18 --backbone digits_cnn"
ADAPT = [*ADAPT.split(), "--image-size", "16", "--steps", "300", "--batch-size", "8"]


def cached_features():
    for path in Path(os.environ["KERASDA_CACHE"]).glob("*.sqlite"):
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path)) as cache:
            return cache.execute("SELECT count(*) FROM items").fetchone()[0]
    return 0


def kill_when(is_time, *options):
    command = [KERASDA, *ADAPT, "--out", "killed", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not is_time():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()


def test_a_run_that_is_killed_in_every_phase_gives_the_same_model(
    tmp_path, monkeypatch, needs_weights
):
    needs_weights("resnet18")
    monkeypatch.chdir(tmp_path)
    save_folder(tmp_path / "source", *shapes(48, 0))
    save_folder(tmp_path / "target", shapes(48, 1)[0])
    monkeypatch.setenv("KERASDA_CACHE", "first cache")
    call(*ADAPT, "--out", "unbroken")

    monkeypatch.setenv("KERASDA_CACHE", "second cache")
    kill_when(cached_features)
    assert cached_features() < 96
    kill_when(Path("killed", WORK_FOLDER, "run.json").exists, "--resume")
    assert len(json.loads(Path("killed", WORK_FOLDER, "run.json").read_text())["history"]) < 10
    with pytest.raises(FileExistsError, match="--resume"):
        call(*ADAPT, "--out", "killed")
    with pytest.raises(ValueError, match="different `seed`"):
        call(*ADAPT, "--out", "killed", "--resume", "--seed", "1")
    kill_when(Path("killed", folder.STAGING_FOLDER, "model.float.tflite").exists, "--resume")
    assert not list(Path("killed").glob("[!.]*"))

    call(*ADAPT, "--out", "killed", "--resume")
    assert sorted(os.listdir("killed")) == sorted(os.listdir("unbroken"))
    models = [keras.saving.load_model(f"{each}/model.keras") for each in ("killed", "unbroken")]
    assert same_weights(*models)
    assert models[0].account.history.keys() == models[1].account.history.keys()

    # As if killed while the finished files were being moved into place.
    (ready := Path("killed", folder.READY_FOLDER)).mkdir()
    for name in ("report.json", "labels.txt"):
        Path("killed", name).rename(ready / name)
    call(*ADAPT, "--out", "killed", "--resume")
    assert sorted(os.listdir("killed")) == sorted(os.listdir("unbroken"))
