"""Times `fit` beside ADAPT, skada and pytorch-adapt. Needs the `peers` extra, and an idle machine.

Each run has a process of its own. The libraries take turns on each workload.
"""

import argparse
import importlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.workload import NETWORKS, Workload
from benchmarks.records import Records, write_table

LIBRARIES = {
    "kerasda": "with_keras",
    "adapt": "with_keras",
    "skada": "with_torch",
    "pytorch_adapt": "with_torch",
}
PACKAGES = {
    "adapt": "adapt.feature_based",
    "skada": "skada.deep",
    "pytorch_adapt": "pytorch_adapt.hooks",
}
METHODS = ("dann", "coral", "cdan", "dan")
# On the larger networks, the method is a negligible share of a step.
WORKLOADS = [
    *((name, method, "arrays") for name in ("head", "digits_cnn") for method in METHODS),
    *((name, "dann", "arrays") for name in ("mobilenet_v2", "resnet18")),
    ("mobilenet_v2", "dann", "JPEG"),
]
WHOLE_FITS = (200, 1000, 10_000)  # These are steps of DANN on the head.


def measure(library: str, work: Workload) -> dict[str, Any]:
    importlib.import_module(PACKAGES.get(library, library))  # Imports are not timed.
    module = importlib.import_module(f"benchmarks.peers.{LIBRARIES[library]}")
    start = time.perf_counter()
    getattr(module, f"{library}_fit")(work)
    epochs = np.diff(work.epoch_ends)
    return {
        "images_per_second": (2 * len(work) / epochs).round(1).tolist(),
        "start_seconds": round(work.epoch_ends[0] - start - np.median(epochs), 1),
        "seconds": round(work.epoch_ends[-1] - start, 1),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def matrix_product_peak() -> float:
    """In float32 operations a second. NumPy's and PyTorch's products can be half as fast."""
    import tensorflow as tf  # Not at the top, or it would count in every library's memory.

    matrix, times = tf.ones((4096, 4096)), []
    for _ in range(4):
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(times)


def compare(name: str, method: str, inputs: str, steps: int = 0) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __spec__.name, "--one", name, method, f"--steps={steps}"]
        if inputs == "JPEG":
            Workload(method, name).write_photos(Path(folder))
            command += ["--folder", folder]
        libraries = [each for each in LIBRARIES if (each, method) != ("adapt", "dan")]
        outputs = {
            each: subprocess.check_output([*command, "--library", each], text=True)
            for each in libraries
        }
    return {each: json.loads(output.splitlines()[-1]) for each, output in outputs.items()}


def write_tables(records: Records, peak: float) -> None:
    speeds, costs = [], []
    for row in records.find():
        runs, label = row["runs"], [row["network"], row["method"], row["inputs"]]
        rates = {each: np.array(run["images_per_second"]) for each, run in runs.items()}
        ours, *peers = map(np.median, rates.values())
        cells = {
            each: f"{np.median(x):,.0f} ± {np.ptp(x) / 2 / np.median(x):.0%}"
            for each, x in rates.items()
        }
        # A step is a forward pass and two products as large for the gradients.
        share = 6 * NETWORKS[row["network"]].multiply_adds * ours / peak
        speeds.append(
            [
                *label,
                *(cells.get(each, "") for each in LIBRARIES),
                f"**{ours / max(peers):.1f}**",
                f"{share:.0%}",
            ]
        )
        if row["method"] == "dann":
            costs.append(
                [
                    *label,
                    *(f"{x['start_seconds']} s, {x['peak_megabytes']} MB" for x in runs.values()),
                ]
            )
    header = ["network", "method", "inputs", *LIBRARIES]
    write_table("speed", [*header, "times the fastest peer", "share of the peak"], speeds)
    write_table("start", header, costs)


def write_whole_fits(records: Records) -> None:
    rows = []
    for row in records.find():
        ours, *peers = seconds = [run["seconds"] for run in row["runs"].values()]
        rows.append([f"{row['steps']:,}", *map(str, seconds), f"**{min(peers) / ours:.1f}**"])
    write_table("whole fits", ["steps", *LIBRARIES, "times the fastest peer"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one", nargs=2, metavar=("NETWORK", "METHOD"), help="print a single run")
    parser.add_argument("--library", default="kerasda", choices=list(LIBRARIES))
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    if arguments.one:
        name, method = arguments.one
        work = Workload(method, name, arguments.folder, arguments.steps)
        print(json.dumps(measure(arguments.library, work)))
        return
    fits = Records("whole_fits")
    for steps in WHOLE_FITS:
        if not fits.find(steps=steps):
            fits.add(steps=steps, runs=compare("head", "dann", "arrays", steps))
    write_whole_fits(fits)
    records = Records("speed")
    for name, method, inputs in WORKLOADS:
        if not records.find(**(key := {"network": name, "method": method, "inputs": inputs})):
            records.add(**key, runs=compare(name, method, inputs))
    if not (peaks := Records("peak")).find():
        peaks.add(operations_per_second=round(matrix_product_peak()))
    write_tables(records, peaks.find()[0]["operations_per_second"])


if __name__ == "__main__":
    main()
