"""Says which device a run trains on, and why not on a GPU that seems to be there."""

import os
import re
import shutil
import subprocess
import sys
import warnings

import tensorflow as tf

from kerasda_runtime import usable_cores

CUDA_MESSAGE = re.compile(r"\] (.*(?:cuda|cudnn|cuinit|gpu).*)", re.IGNORECASE)


def announce_device() -> None:
    """Prints the first line of a run."""
    gpus = tf.config.list_physical_devices("GPU")
    names = [tf.config.experimental.get_device_details(x).get("device_name", x.name) for x in gpus]
    print(f"Training on {', '.join(names) or f'the CPU ({usable_cores()} cores)'}", flush=True)
    are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not gpus and not are_hidden and shutil.which("nvidia-smi"):
        warnings.warn(
            "this machine has an NVIDIA driver, but TensorFlow finds no GPU. Is kerasda's `gpu` "
            f"extra installed? {_cuda_messages()}",
            stacklevel=1,
        )


def make_gpus_deterministic() -> None:
    """Makes a seed decide the result on a GPU too, at some cost in speed."""
    if tf.config.list_physical_devices("GPU"):
        tf.config.experimental.enable_op_determinism()


def _cuda_messages() -> str:
    """Looks for GPUs again in a new process, since this one discards TensorFlow's native log."""
    code = "import tensorflow as tf; tf.config.list_physical_devices('GPU')"
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    log = subprocess.run([sys.executable, "-P", "-c", code], env=environment, capture_output=True)
    return " ".join(dict.fromkeys(CUDA_MESSAGE.findall(log.stderr.decode(errors="replace"))))
