import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from kerasda.engine import replicas
from tests.cluster import run_workers
from tests.engine.replicated import divided_work, results
from tests.shifts import save_folder, shapes

COMMAND = [sys.executable, "-m", "tests.engine.replicated"]


def assert_as_on_one_device(path, names):
    with np.load(path) as replicated:
        for name in names:
            for key, expected in results(name, tf.distribute.get_strategy()).items():
                np.testing.assert_allclose(replicated[key], expected, 1e-3, 2e-4, err_msg=key)


def test_two_devices_train_as_one(tmp_path):
    names = ["dan", "mcd", "adda", "neighbourhood"]
    subprocess.run([*COMMAND, tmp_path / "out.npz", *names], check=True, timeout=400)
    assert_as_on_one_device(tmp_path / "out.npz", names)


def test_two_workers_train_as_one_with_half_the_work_and_refuse_bad_data(tmp_path):
    for folder in (tmp_path, tmp_path / "damaged"):
        save_folder(folder / "source", *shapes(30, 0))
        save_folder(folder / "target", shapes(21, 1, "hazy")[0])
    (tmp_path / "damaged/target/0003.png").write_bytes(b"no image")
    alone = divided_work(tmp_path, tf.distribute.get_strategy())
    assert alone["files read"] == alone["frozen rows"] == 30 + 21
    outputs = run_workers(lambda index: [*COMMAND, tmp_path / f"{index}.npz", "coral"])
    for index, output in enumerate(outputs):
        assert_as_on_one_device(tmp_path / f"{index}.npz", ["coral"])
        assert "The workers differ in their data" in output
        assert "Cannot read 1 of the files" in output
        with np.load(tmp_path / f"{index}.npz") as found:
            assert found["files read"] == found["frozen rows"] == 15 + 11
            np.testing.assert_allclose(found["weights"], alone["weights"], 1e-3, 2e-4)


def test_an_evaluator_is_not_taken_for_the_chief(monkeypatch):
    cluster = {"worker": ["127.0.0.1:1"], "evaluator": ["127.0.0.1:2"]}
    task = {"type": "evaluator", "index": 0}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    with pytest.raises(ValueError, match="'evaluator'"):
        replicas.default_strategy()
