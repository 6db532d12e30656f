"""Gathers what a bundle's report shows of the two domains."""

import base64
import io

import numpy as np

from kerasda.callbacks import translation_grid
from kerasda.data import Domain
from kerasda.methods import Method
from kerasda.methods.translating import Translating
from kerasda.selection.geometry import directions

POINTS_A_DOMAIN = 150


def sample_features(
    model: Method, source: Domain, target: Domain, layer: str = "features"
) -> list[np.ndarray]:
    for domain in (source, target):
        model.arrays_of(domain)  # Decoded whole, so that an error lists every unreadable file.
    samples = (model.arrays_of(domain.sample(POINTS_A_DOMAIN)) for domain in (source, target))
    return [model.target_network.infer({"inputs": each}, [layer])[0] for each in samples]


def record(model: Method, source: Domain, target: Domain, before: list[np.ndarray]) -> None:
    """Puts both domains' features, and any translations, into the model's account."""
    account = model.account
    after = sample_features(model, source, target, "bottleneck")
    account.feature_maps = {"before": _in_the_plane(*before), "after": _in_the_plane(*after)}
    if isinstance(model, Translating):
        translation_grid(model, source, target).save(buffer := io.BytesIO(), "png")
        account.translations = base64.b64encode(buffer.getvalue()).decode()


def _in_the_plane(source: np.ndarray, target: np.ndarray) -> dict[str, list[list[float]]]:
    from sklearn.manifold import TSNE  # It is slow to import.

    rows = np.concatenate([source, target])
    tsne = TSNE(perplexity=min(20, len(rows) / 3), max_iter=400, init="random", random_state=0)
    points = tsne.fit_transform(directions(rows - rows.mean(axis=0))).astype(float).round(2)
    return {"source": points[: len(source)].tolist(), "target": points[len(source) :].tolist()}
