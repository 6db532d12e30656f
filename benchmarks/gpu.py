"""Checks and times every method's XLA step through JAX, on a GPU if there is one.

The first run needs TensorFlow, and lowers the steps into `benchmarks/cache/stablehlo`. With that
folder in place, it needs only JAX. Delete the folder after changing a method.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parent / "cache" / "stablehlo"
TOLERANCE = 0.01  # This bounds the error of the weights, as a share of the step's length.
TIMED_STEPS = 10


def run(step: dict[str, Any]) -> tuple[float, float]:
    """Returns the error of one step's new weights, and the median seconds that a step takes."""
    import jax
    from jax.extend.backend import get_backend

    device = jax.devices()[0]
    text = step["program"].tobytes().decode().replace("DEFAULT", "HIGHEST")  # These are precisions.
    program = get_backend().compile_and_load(text, [device])
    count = sum(name.startswith("arr_") for name in step)
    times = []
    for _ in range(TIMED_STEPS):
        # The program overwrites its variables, so each run gets fresh copies.
        arguments = [jax.device_put(step[f"arr_{at}"].copy(), device) for at in range(count)]
        jax.block_until_ready(arguments)
        start = time.perf_counter()
        outputs = jax.block_until_ready(program.execute(arguments))
        times.append(time.perf_counter() - start)
    error = np.linalg.norm(np.asarray(outputs[0]) - step["change"]) / np.linalg.norm(step["change"])
    return float(error), float(np.median(times))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lower-only", action="store_true", help="write the folder, and stop")
    arguments = parser.parse_args()
    if not FOLDER.exists():
        from benchmarks.stablehlo import lower_all

        lower_all(FOLDER)
    if arguments.lower_only:
        return 0
    # The reference was computed in float32, so the GPU must not round to TF32.
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    os.environ["XLA_FLAGS"] = "--xla_gpu_enable_triton_gemm=false"
    import jax

    jax.config.update("jax_enable_x64", True)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    print(f"{'method':20}{'error':>10}{'ms a step':>12}")
    passed = []
    for path in sorted(FOLDER.iterdir()):
        error, seconds = run(dict(np.load(path)))
        passed.append(error < TOLERANCE)
        print(
            f"{path.stem:20}{error:10.1e}{1000 * seconds:12.2f}{'' if passed[-1] else '  FAILED'}"
        )
    print(f"{sum(passed)} of {len(passed)} steps agree with TensorFlow")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
