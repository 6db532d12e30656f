"""Renders `report.html`: one file that says whether adaptation worked and what can be shipped."""

import base64
import io
from functools import partial
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from kerasda.data.classes import UNKNOWN
from kerasda.data.images import data_uri
from kerasda_export import advice
from kerasda_export.description import Description
from kerasda_export.tasks import CLASSIFICATION
from kerasda_runtime import PALETTE

MOST_PICTURES = 12
CONFIDENT = 0.8


def render(summary: dict[str, Any], description: Description, outputs: np.ndarray) -> str:
    """Returns the page, given the model's outputs on the description's images."""
    account, names = description.account, description.graph.output_names
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    classifies = description.graph.task is CLASSIFICATION
    return environment.get_template("report.html.jinja").render(
        **summary,
        **(_predicted_classes(description, outputs) if classifies else {}),
        headline=advice.headline(summary),
        agreement=partial(advice.agreement, summary),
        sampled=len(outputs),
        **(_areas(names, outputs) if outputs.ndim == 4 else _spans(names, outputs)),
        overlays=account.overlays,
        feature_maps=_feature_maps(account.feature_maps) if account.feature_maps else None,
        losses=_loss_curves(account.history) if account.history else None,
        translations=account.translations,
    )


def _spans(names: list[str], outputs: np.ndarray) -> dict[str, Any]:
    return {"spans": list(zip(names, outputs.min(0), outputs.mean(0), outputs.max(0), strict=True))}


def _areas(names: list[str], maps: np.ndarray) -> dict[str, Any]:
    counts = np.bincount(maps.argmax(-1).ravel(), minlength=len(names))
    return {"areas": list(zip(names, PALETTE, counts / counts.sum(), strict=False))}


def _predicted_classes(description: Description, probabilities: np.ndarray) -> dict[str, Any]:
    names, pixels = description.graph.output_names, description.pixels
    labels, confidence = probabilities.argmax(1), probabilities.max(1)
    counts = np.bincount(labels, minlength=len(names))

    def pictures(rows: np.ndarray) -> list[tuple[str, str, str, float]]:
        return [
            (
                data_uri(pixels[at], 112),
                description.image_names[at],
                names[labels[at]],
                confidence[at],
            )
            for at in rows[:MOST_PICTURES]
        ]

    return {
        "confident": CONFIDENT,
        "confident_count": np.sum(confidence >= CONFIDENT),
        "shares": sorted(zip(names, counts, strict=True), key=lambda pair: -pair[1]),
        "least_certain": pictures(np.argsort(confidence)),
        "strangers": pictures(np.flatnonzero(np.array(names)[labels] == UNKNOWN)),
    }


def _feature_maps(maps: dict[str, dict[str, list[list[float]]]]) -> str:
    figure = Figure((9, 4), layout="constrained")
    for axes, (moment, domains) in zip(figure.subplots(1, len(maps)), maps.items(), strict=True):
        for domain, points in domains.items():
            axes.scatter(*np.transpose(points), s=12, alpha=0.6, linewidths=0, label=domain)
        axes.set(title=moment.capitalize(), xticks=[], yticks=[])
    axes.legend()
    return _encoded(figure)


def _loss_curves(history: dict[str, list[float]]) -> str:
    figure = Figure((9, 3), layout="constrained")
    axes = figure.subplots()
    for name, values in history.items():
        if name.endswith("loss"):
            axes.plot(range(1, len(values) + 1), values, ".-", label=name)
    axes.set(xlabel="epoch")
    axes.legend()
    return _encoded(figure)


def _encoded(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return base64.b64encode(buffer.getvalue()).decode()
