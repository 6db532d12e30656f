"""The work of `kerasda adapt`, on one device or several."""

import json
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

import kerasda
from kerasda.data import Domain, load
from kerasda.data.domain import fingerprint
from kerasda.data.storage import scratch_folder
from kerasda.engine import replicas
from kerasda_apps.devices import announce_device
from kerasda_export import ExportError, advice, export
from kerasda_export.folder import LAST_FILE, claim, complete
from kerasda_export.profiles import named
from kerasda_runtime import PixelRange, Region

WORK_FOLDER = ".kerasda-work"


class Domains(NamedTuple):
    source: Domain | None
    target: Domain
    target_labelled: Domain | None


def read_domains(
    source: list[str] | None,
    target: str,
    target_labelled: str | None,
    *,
    region: Region | None,
    pixel_range: PixelRange | None,
    **options: Any,
) -> Domains:
    """Reads the data and prints what was found. The `options` are those of `load`."""
    options["verbose"] = True
    sources = load(source, labelled=True, **options) if source else None
    camera = load(target, labelled=False, region=region, pixel_range=pixel_range, **options)
    if target_labelled is None:
        return Domains(sources, camera, None)
    same_camera = asdict(camera.preprocessing)
    return Domains(sources, camera, load(target_labelled, labelled=True, **same_camera, **options))


def adapt_and_export(
    read: Callable[[], Domains],
    out: Path,
    *,
    resume: bool,
    profiles: list[str],
    float16: bool,
    **options: Any,
) -> dict[str, Any] | None:
    """Returns the bundle's report, except on a worker that is not the chief.

    Args:
        read: Reads the data, once the output folder has proved usable.
        out: The folder for the bundle.
        resume: Whether to go on with the run that the folder holds.
        profiles: The further runtimes to write files for.
        float16: Whether to also write float16 files.
        **options: The options of `kerasda.adapt`.
    """
    files: dict[str, Any] = {"profiles": [x.name for x in named(profiles)], "float16": float16}
    if resume and complete(out):
        report = json.loads((out / LAST_FILE).read_text())
        _require_same(out, report.get("arguments"), _arguments(read(), files | options))
        shutil.rmtree(out / WORK_FOLDER, ignore_errors=True)
        return report
    strategy = replicas.default_strategy()
    is_chief, work = replicas.is_chief(strategy), out / WORK_FOLDER
    with claim(out) if is_chief else nullcontext():
        if work.exists() and not resume:
            raise FileExistsError(f"{out} holds an unfinished run: pass --resume, or delete it")
        announce_device()
        source, target, labelled = domains = read()
        with strategy.scope():
            model = kerasda.adapt(
                source, target, target_labelled=labelled, checkpoints=work, **options
            )
        # Every worker must take part in saving, which reads the metrics of all.
        saved = (work if is_chief else scratch_folder()) / "model.keras"
        saved.parent.mkdir(exist_ok=True)
        model.save(saved)
        if not is_chief:
            return None
        if strategy is not tf.distribute.get_strategy():
            model = keras.saving.load_model(saved)
        notes = {"arguments": _arguments(domains, files | options)}
        try:
            codes, budget = options["method"] == "dah", options["budget"]
            report = export(model, out, target, codes=codes, budget=budget, notes=notes, **files)
        except (OSError, ExportError) as error:
            raise OSError(f"{error}. The trained model is {saved}") from error
        shutil.rmtree(work)
    return report


def print_bundle(out: Path, report: dict[str, Any]) -> None:
    """Lists a bundle's files, and ends with the verdict and the next command to type."""
    print(f"\nWrote {out}, with details in {out / 'report.html'}:")
    width = max(map(len, [*report["files"], *report["left_out"]])) + 1
    for name, file in report["files"].items():
        missing = file.get("checked_against_rules_of")
        print(
            f"  {name:{width}}{file['size_bytes'] / 1e6:7.2f} MB{file['latency_ms']:8.2f} ms"
            f"  {advice.agreement(report, file)} are as in Keras"
            + (f", arena of {file['arena_bytes'] // 1024} KB" if "arena_bytes" in file else "")
            + (f" (not run in {missing}: checked against its rules)" if missing else "")
        )
    for name, reason in report["left_out"].items():
        print(f"  {name:{width}}left out: {reason}")
    if headline := advice.headline(report):
        changes = report["update"]["changes"] if report["update"] else []
        print("\n" + " ".join(headline), *report["reasons"], *changes, sep="\n  ")
    print(f"Next: {report['next_command']}")


def _arguments(domains: Domains, options: dict[str, Any]) -> dict[str, Any]:
    """Returns what decides a run's result, as JSON holds it. Data counts by its content."""
    settings = {**options, **asdict(domains.target.preprocessing)}
    if budget := settings.pop("budget"):
        settings |= asdict(budget)
    for name, domain in domains._asdict().items():
        settings[name] = domain and [fingerprint([domain]), domain.class_names]
    return json.loads(json.dumps(settings, default=str))


def _require_same(out: Path, earlier: dict[str, Any] | None, now: dict[str, Any]) -> None:
    if earlier is None:
        raise ValueError(f"Cannot resume from {out}: its bundle does not say how it was trained")
    for name in now | earlier:
        if earlier.get(name) != now.get(name):
            option = {"profiles": "for", "from_bundle": "from"}.get(name, name.replace("_", "-"))
            raise ValueError(
                f"Cannot resume from {out}: that run is finished and had a different `{name}` "
                f"(--{option}). Choose another --out."
            )
