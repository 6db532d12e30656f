"""Says whether a model is fit to ship, and makes its confidence mean what it says."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax, stdtrit

from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN, listed
from kerasda.methods import Method
from kerasda.recipe.teacher import sample_of
from kerasda.selection import committee
from kerasda.selection.estimates import Estimate, estimate_accuracy

READY, READY_AT_WORST, UNFIT = 0.92, 0.85, 0.7
OWN_EVIDENCE_ERROR = 0.1  # A model's own features confirm its mistakes, by about this much.
CONFUSED_SHARE = 0.2
TEMPERATURES = (0.4, 4.0)
MOST_ROWS = 1024
FALSE_REJECTIONS, FEWEST_MARGINS, FEWEST_OF_A_CLASS = 0.005, 8, 3


@dataclass(frozen=True)
class Reference:
    """Holds what a model's answers on the target are compared with.

    Attributes:
        target: The rows that were answered.
        answers: A class index for each row.
        is_doubted: For each row, whether those who answered differ.
        is_held_out: For each row, whether training was kept from it.
        is_independent: Whether the answers come from teachers, and not from the model's features.
    """

    target: Domain
    answers: np.ndarray
    is_doubted: np.ndarray
    is_held_out: np.ndarray
    is_independent: bool

    @classmethod
    def from_own_features(
        cls, model: Method, source: Domain, target: Domain, is_held_out: np.ndarray
    ) -> Self:
        """Lets the same committee vote on the trained model's own features."""
        rows, examples = _rows_to_judge(is_held_out), sample_of(source)
        features = committee.Features(
            *(infer(model, domain, "bottleneck") for domain in (examples, target.take(rows)))
        )
        labels = examples.required_labels()
        vote = committee.vote({"own": features}, labels, labels.max() + 1)
        answers = vote.probabilities.argmax(axis=1)
        return cls(target.take(rows), answers, vote.is_doubted, is_held_out[rows], False)


def judge(model: Method, reference: Reference, labelled: Domain | None) -> Estimate:
    """Writes the verdict into the model's account. Training must not have seen `labelled`."""
    rows = _rows_to_judge(reference.is_held_out)
    predicted = infer(model, reference.target.take(rows), "logits").argmax(axis=1)
    is_checked = (reference.is_held_out & ~reference.is_doubted)[rows]
    agrees = (predicted == reference.answers[rows])[is_checked]
    is_right = np.zeros(0, bool)
    if labelled is not None:
        is_right = infer(model, labelled, "logits").argmax(axis=1) == labelled.required_labels()
    unverified = 0 if reference.is_independent else OWN_EVIDENCE_ERROR
    estimate = estimate_accuracy(reference.is_doubted.mean(), agrees, is_right, unverified)

    reasons = _evidence(reference, agrees, is_right)
    warnings = _faults(model.class_names or [], predicted, reference.answers[rows])
    is_ready = estimate.value >= READY and estimate.low >= READY_AT_WORST
    account = model.account
    account.verdict = "ready" if is_ready else "check" if estimate.value >= UNFIT else "do_not_ship"
    account.estimated_accuracy, account.reasons = estimate._asdict(), reasons + warnings
    return estimate


def reject_the_unfamiliar(model: Method, reference: Reference) -> None:
    """Raises the logit of `unknown` as far as new images of the known classes leave room.

    A foreign object excites no class much, so that logit then wins. If the target lacks a class,
    nothing shows how much room that one needs, and the logit stays.
    """
    unknown, rows = (model.num_classes or 0) - 1, _rows_to_judge(reference.is_held_out)
    counts = np.bincount(reference.answers, minlength=unknown)[:unknown]
    if reference.is_held_out.sum() < FEWEST_MARGINS or counts.min() < FEWEST_OF_A_CLASS:
        return
    logits, answers = infer(model, reference.target.take(rows), "logits"), reference.answers[rows]
    is_known = (logits.argmax(axis=1) == answers) & (answers != unknown)
    margins = logits[:, :-1].max(axis=1) - logits[:, -1]
    new = margins[is_known & reference.is_held_out[rows]]
    if (count := len(new)) < FEWEST_MARGINS:
        return
    spread = new.std(ddof=1) * np.sqrt(1 + 1 / count)
    lowest_to_expect = new.mean() + stdtrit(count - 1, FALSE_REJECTIONS) * spread
    # Held-out frames can be nearly the taught ones, and can miss a class that looks rather empty.
    weakest = min(np.median(margins[is_known & (answers == x)]) for x in set(answers[is_known]))
    room = max(0, min(lowest_to_expect, new.min(), np.median(new) / 2, weakest * 2 / 3))
    bias = model.target_network.classifier.bias
    bias.assign(bias.numpy() + room * (np.arange(unknown + 1) == unknown))


def calibrate(model: Method, new_images: Domain, accuracy: float) -> None:
    """Scales the classifier until its mean confidence on new images is the expected accuracy."""
    logits = infer(model, new_images, "logits")

    def excess(temperature: float) -> float:
        return softmax(logits / temperature, axis=1).max(axis=1).mean() - accuracy

    sharpest, softest = TEMPERATURES
    if excess(sharpest) > 0 > excess(softest):
        temperature = brentq(excess, sharpest, softest)
    else:
        temperature = softest if excess(softest) >= 0 else sharpest
    for weight in model.target_network.classifier.weights:
        weight.assign(weight / temperature)


def _rows_to_judge(is_held_out: np.ndarray) -> np.ndarray:
    others = np.random.default_rng(0).permutation(np.flatnonzero(~is_held_out))
    return np.r_[np.flatnonzero(is_held_out), others[:MOST_ROWS]]


def infer(model: Method, images: Domain, layer: str) -> np.ndarray:
    """Returns one activation of the target's path for each image."""
    return model.target_network.infer({"inputs": model.arrays_of(images)}, [layer])[0]


def _evidence(reference: Reference, agrees: np.ndarray, is_right: np.ndarray) -> list[str]:
    count, judges = len(reference.answers), "teachers"
    reasons = []
    if len(is_right):
        reasons.append(
            f"It is right on {is_right.sum()} of {len(is_right)} labelled target images that it "
            "did not train on."
        )
    if not reference.is_independent:
        judges = "simple classifiers on its features"
        reasons.append("No teacher has checked it, and its own features can confirm its mistakes.")
    if reference.is_doubted.any():
        reasons.append(
            f"The {judges} differ on {reference.is_doubted.sum()} of {count} target images."
        )
    if len(agrees):
        reasons.append(
            f"Where the {judges} agree, it gives their answer on {agrees.sum()} of {len(agrees)} "
            "target images that it did not train on."
        )
    elif not reference.is_held_out.any():
        reasons.append(f"None of the {count} target images was spared to test it on.")
    return reasons


def _faults(names: list[str], predicted: np.ndarray, expected: np.ndarray) -> list[str]:
    """Names the classes that are never predicted, and the pair that is most confused."""
    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (expected, predicted), 1)
    faults = []
    counts = dict(zip(names, confusion.sum(axis=0), strict=True))
    if strangers := counts.pop(UNKNOWN, 0):
        faults.append(f"It answers unknown for {strangers} of {len(predicted)} target images.")
    if never := [name for name, count in counts.items() if not count]:
        faults.append(f"It predicts {listed(never)} for none of {len(predicted)} target images.")
    errors = confusion - np.diag(np.diag(confusion))
    meant, said = np.unravel_index(errors.argmax(), errors.shape)
    if errors.max() >= max(3, CONFUSED_SHARE * confusion[meant].sum()):
        faults.append(
            f"It takes {errors.max()} of {confusion[meant].sum()} images that seem to be "
            f"{names[meant]!r} for {names[said]!r}."
        )
    return faults
