"""Corrects a committee's vote with a few labelled rows of the target."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from kerasda.data.sampling import some_of_each
from kerasda.selection.committee import Vote
from kerasda.selection.geometry import directions

WIDTHS = (0.15, 0.3, 0.6, 1.2)  # A label's pull falls by e where the cosine is this much lower.
NOISE = 0.1
TRUST = 1.0  # A candidate's weight falls by e for each this much squared error on the labels.
MOST_LABELS = 1500


def corrected(vote: Vote, rows: np.ndarray, labels: np.ndarray) -> Vote:
    """Spreads each candidate's errors on the labelled `rows` to their neighbours, and votes again.

    The errors are interpolated by a Gaussian process. Predicting each label from all the others
    then shows how far errors should spread, and which candidates deserve the vote.
    """
    one_hot = np.eye(vote.probabilities.shape[1], dtype=np.float32)
    used = some_of_each(labels, max(1, MOST_LABELS // len(np.unique(labels))), seed=0)
    anchors, truth = rows[used], one_hot[labels[used]]
    points = directions(vote.whitened - vote.whitened.mean(axis=0))
    priors = {"the committee": vote.probabilities, **vote.candidates}
    priors["the labels alone"] = np.broadcast_to(truth.mean(axis=0), vote.probabilities.shape)

    kernels = [np.exp((points @ points[anchors].T - 1) / width) for width in WIDTHS]
    inverses = [np.linalg.inv(each[anchors] + NOISE * np.eye(len(anchors))) for each in kernels]
    candidates, errors = {}, []
    for name, prior in priors.items():
        pulls = [inverse @ (truth - prior[anchors]) for inverse in inverses]
        left_out = [pull / np.diag(x)[:, None] for pull, x in zip(pulls, inverses, strict=True)]
        losses = np.square(left_out).sum(axis=(1, 2))
        shares = softmax(-losses / TRUST)
        change = sum(
            share * k @ pull for share, k, pull in zip(shares, kernels, pulls, strict=True)
        )
        belief = np.maximum(prior + change, 0) ** 2 + 1e-9  # Interpolation leaves it too flat.
        candidates[name] = (belief / belief.sum(axis=1, keepdims=True)).astype(np.float32)
        candidates[name][rows] = one_hot[labels]
        errors.append(shares @ losses)
    weights = softmax(-np.array(errors) / TRUST + np.log(len(priors)) * np.eye(len(priors))[0])
    return replace(
        vote,
        probabilities=np.tensordot(weights, [*candidates.values()], axes=1).astype(np.float32),
        candidates=candidates,
        weights=dict(zip(priors, weights.tolist(), strict=True)),
    )
