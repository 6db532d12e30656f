"""Run as a script, this trains with a backup and is killed before its fourth epoch."""

import os
import signal
import subprocess
import sys

import keras

from kerasda.methods import MCD
from tests.shifts import blobs, dense_backbone, same_weights


def trained(*callbacks):
    model = MCD(dense_backbone(), bottleneck_units=8, seed=0)
    model.compile(run_eagerly=True)
    length = {"epochs": 5, "steps_per_epoch": 1, "batch_size": 6}
    model.fit(blobs(24, 0), target=blobs(24, 1, 1)[0], callbacks=[*callbacks], verbose=0, **length)
    return model


def test_backup_and_restore_survives_a_real_kill(tmp_path):
    assert subprocess.run([sys.executable, "-m", __name__, tmp_path]).returncode == -signal.SIGKILL
    resumed = trained(keras.callbacks.BackupAndRestore(tmp_path))
    assert resumed.history.epoch == [3, 4]
    assert same_weights(resumed, trained())


if __name__ == "__main__":
    trained(
        keras.callbacks.BackupAndRestore(sys.argv[1]),
        keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, _: epoch == 3 and os.kill(os.getpid(), signal.SIGKILL)
        ),
    )
