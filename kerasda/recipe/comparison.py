"""Ranks methods on one pair of domains, without target labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasda.data.classes import spelling_key
from kerasda.data.conversion import as_domain
from kerasda.methods import method_named
from kerasda.recipe.features import FeatureExtractor, feature_backbone
from kerasda.selection import score


def compare(
    source: Any,
    target: Any,
    methods: Sequence[str],
    *,
    target_labelled: Any = None,
    backbone: str = "mobilenet_v2",
    steps: int | None = None,
    weights: str | Path | None = None,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """Trains a head with each method on the same frozen features, which are cached.

    Args:
        source: Labelled images.
        target: Images from where the model will run. Any labels that they have only score.
        methods: Keys of `kerasda.methods.METHODS`, or `package.module:Class`. `source_only` is
            added as the baseline.
        target_labelled: Labelled images to score on, in place of the target. No method trains on
            them.
        backbone: The name of the frozen pretrained network.
        steps: The length of training. Defaults to each method's own.
        weights: A folder of pretrained weights, in place of the Hugging Face Hub.
        seed: The seed of every method.

    Returns:
        For each method, the best `target_score` first, its name under `method` and that `score`.
        With labels, also how many `images` were scored, how many were `right`, and the `accuracy`.
    """
    classes = {name: method_named(name) for name in [*methods, "source_only"]}
    for name, method in classes.items():
        if method.needs_images or "target_labelled" in method.requires or method.needs_masks:
            raise ValueError(f"{name} cannot be compared, as it needs more than frozen features")
    extract = FeatureExtractor(backbone, weights)
    source = as_domain(source, "`source`", rank=3, labelled=True).with_classes()
    scored = target = as_domain(target, "`target`", rank=3)
    if target_labelled is not None:
        scored = as_domain(target_labelled, "`target_labelled`", rank=3, labelled=True)
    elif target.class_names and {*map(spelling_key, target.class_names)}.isdisjoint(
        map(spelling_key, source.class_names or [])
    ):
        scored = target.unlabelled()  # Its folders are days or cameras, not classes.
    labels = None if scored.labels is None else scored.with_classes(source.class_names).labels
    source, target, scored = (
        domain.with_inputs(extract(domain))
        for domain in (source, target.unlabelled().take(target.content_order()), scored)
    )
    results = []
    for name, method in classes.items():
        model = method(feature_backbone(source.input_shape[0]), seed=seed)
        model.compile()
        model.fit(source, target=target, steps=steps or model.steps_for(source, target), verbose=0)
        result: dict[str, Any] = {"method": name, "score": round(score(model, target), 4)}
        if labels is not None:
            right = int(np.sum(model.predict(scored, verbose=0).argmax(axis=1) == labels))
            result |= {"accuracy": right / len(labels), "right": right, "images": len(labels)}
        results.append(result)
    return sorted(results, key=lambda result: -result["score"])
