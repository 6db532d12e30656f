"""What firmware needs beside a TFLite file: its memory, an NPU's estimate, and a C array."""

import bisect
import csv
import subprocess
import sys
import tempfile
from importlib import util
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kerasda_export.inference import InferenceGraph

KIB = 1024
ARENA_SIZES = range(4 * KIB, 256 * KIB**2, KIB)
# TFLite Micro keeps these many bytes beside the activations.
BYTES_A_CHANNEL, BYTES_AN_OPERATION, BYTES_A_MODEL = 8, 320, 4 * KIB
ACCELERATOR = "ethos-u55-128"


def arena(path: Path) -> dict[str, Any]:
    """Returns the size of a file's tensor arena, and whether it was measured or estimated."""
    is_measured = util.find_spec("tflite_micro") is not None
    size = (measure_arena if is_measured else estimate_arena)(path.read_bytes())
    return {"arena_bytes": size, "arena_is_measured": is_measured}


def measure_arena(content: bytes) -> int:
    """Finds the smallest arena in which TFLite Micro can allocate a model."""
    from tflite_micro import runtime

    def fits(size: int) -> bool:
        try:
            runtime.Interpreter.from_bytes(content, arena_size=size)
        except RuntimeError:
            return False
        return True

    # Of a model that fits nowhere, the largest size lets the runtime say why.
    return ARENA_SIZES[bisect.bisect_left(ARENA_SIZES, True, hi=len(ARENA_SIZES) - 1, key=fits)]


def estimate_arena(content: bytes) -> int:
    """Adds TFLite Micro's bookkeeping to the most bytes of activations that are alive at once."""
    (graph,) = schema.ModelT.InitFromPackedBuf(content).subgraphs
    steps = list(enumerate(graph.operators))
    first_use = dict.fromkeys(graph.inputs, 0) | {x: at for at, op in steps for x in op.outputs}
    last_use = {x: at for at, op in steps for x in op.inputs}
    alive = np.zeros(len(steps), int)
    for tensor, start in first_use.items():
        alive[start : last_use.get(tensor, len(steps)) + 1] += np.prod(graph.tensors[tensor].shape)
    channels = sum(graph.tensors[op.outputs[0]].shape[-1] for _, op in steps if len(op.inputs) > 2)
    kept = BYTES_A_CHANNEL * channels + BYTES_AN_OPERATION * len(steps) + BYTES_A_MODEL
    return -(-int(alive.max() + kept) // KIB) * KIB


def vela_estimate(path: Path) -> dict[str, Any] | None:
    """Compiles a file for an Ethos-U NPU, in as little memory as can be, if Vela is installed."""
    if util.find_spec("ethosu") is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "ethosu.vela", str(path.absolute())]
        command += ["--accelerator-config", ACCELERATOR, "--optimise", "Size"]
        result = subprocess.run([*command, "--output-dir", folder], capture_output=True, text=True)
        if result.returncode:
            return {"accelerator": ACCELERATOR, "error": (result.stdout + result.stderr)[-300:]}
        (summary,) = csv.DictReader(next(Path(folder).glob("*.csv")).read_text().splitlines())
    (on_cpu,) = (line for line in result.stdout.splitlines() if line.startswith("CPU operators"))
    return {
        "accelerator": ACCELERATOR,
        "clock_mhz": float(summary["core_clock"]) / 1e6,
        "cpu_operations": int(on_cpu.split()[3]),
        "sram_bytes": round(float(summary["sram_memory_used"]) * KIB),
        "flash_bytes": round(float(summary["off_chip_flash_memory_used"]) * KIB),
        "latency_ms": round(1000 * float(summary["inference_time"]), 3),
    }


def write_c_array(path: Path, graph: InferenceGraph, arena_bytes: int) -> None:
    """Writes a `.c` and a `.h` file beside a TFLite file, with its bytes and its names."""
    content = path.read_bytes()
    (subgraph,) = schema.ModelT.InitFromPackedBuf(content).subgraphs
    output = subgraph.tensors[subgraph.outputs[0]].quantization
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), keep_trailing_newline=True, trim_blocks=True
    )
    for suffix in (".c", ".h"):
        text = environment.get_template(f"microcontroller{suffix}.jinja").render(
            stem=path.stem,
            prefix=f"kerasda_{path.name.partition('.')[0]}",
            graph=graph,
            names=map(_c_string, graph.output_names),
            size=len(content),
            rows=(",".join(map(str, content[at : at + 24])) for at in range(0, len(content), 24)),
            arena_bytes=arena_bytes,
            scale=f"{output.scale[0]:.9e}",
            zero_point=output.zeroPoint[0],
        )
        path.with_suffix(suffix).write_text(text, "ascii", newline="\n")


def _c_string(text: str) -> str:
    """Escapes all but plain characters, so that a name can be nothing else than text."""
    plain = [chr(x) if bytes([x]).isalnum() or x in b" _-" else f"\\{x:03o}" for x in text.encode()]
    return f'"{"".join(plain)}"'
