"""One step's new weights against the papers' formulas, differentiated numerically in NumPy."""

import numpy as np
from keras import Sequential, layers
from scipy.special import entr, log_expit, log_softmax, softmax

from kerasda import methods
from kerasda.selection import assign_to_prototypes, presence
from tests.methods.test_updates import RAMP, RATE, TARGET, X, Y, second_step


class Plain:
    """A float64 copy of a model's backbone, head and any dense adversary."""

    def __init__(self, model, adversary=None):
        self.parts = {"backbone": model.backbone, "head": model.head, "adversary": adversary}
        self.weights = {
            name: [np.float64(weight) for weight in part.get_weights()]
            for name, part in self.parts.items()
            if part
        }

    def dense(self, name, x):
        return x @ self.weights[name][0] + self.weights[name][1]

    def features(self, x):
        return np.tanh(self.dense("backbone", x))

    def logits(self, x):
        return self.dense("head", self.features(x))

    def outputs(self, x):
        return softmax(self.logits(x), axis=1)

    def task(self, x=X, y=Y):
        return crossentropy(self.logits(x), y)

    def assert_descended(self, **losses):
        """Checks that each part of the model has taken a step down the loss of its name."""
        for name, loss in losses.items():
            for before, after in zip(self.weights[name], self.parts[name].weights, strict=True):
                gradient = np.zeros_like(before)
                for at in np.ndindex(before.shape):
                    for sign in (1, -1):
                        before[at] += sign * 1e-6
                        gradient[at] += sign * loss() / 2e-6
                        before[at] -= sign * 1e-6
                np.testing.assert_allclose(after, before - RATE * gradient, atol=3e-6, err_msg=name)


def crossentropy(logits, labels):
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def divergence(outputs, shares):
    mean = outputs.mean(axis=0)
    return mean @ np.log(mean / (shares + 1e-4))


def test_rman():
    discriminator = Sequential([layers.Dense(1)])
    model, step = second_step(methods.RMAN, weight=0.7, units=5, discriminator=discriminator)
    plain, matrices = Plain(model, discriminator), model.sketch.get_weights()
    held = {id(x): plain.outputs(x) for x in (X, TARGET)}  # The predictions pass no gradient.

    def verdict(x):
        logits = plain.logits(x) - plain.logits(x).mean(axis=1, keepdims=True)
        factors = unit(plain.features(x)), unit(logits), held[id(x)]
        return plain.dense("adversary", np.prod([*map(np.matmul, factors, matrices)], axis=0))

    def domain():
        return -(log_expit(verdict(X)).mean() + log_expit(-verdict(TARGET)).mean()) / 2

    def network():
        return plain.task() - 0.7 * RAMP * domain()

    step()
    plain.assert_descended(backbone=network, head=network, adversary=domain)


def test_mdd():
    rival = Sequential([layers.Dense(3)])
    model, step = second_step(methods.MDD, weight=0.7, margin=3.0, rival=rival)
    plain = Plain(model, rival)

    def agreement(x):
        rivals = softmax(plain.dense("adversary", plain.features(x)), axis=1)
        return rivals[np.arange(len(x)), plain.logits(x).argmax(axis=1)]

    def disparity():
        return -3 * np.log(agreement(X)).mean() - np.log(1 - agreement(TARGET)).mean()

    step()
    plain.assert_descended(
        backbone=lambda: plain.task() - 0.7 * RAMP * disparity(),
        head=plain.task,
        adversary=disparity,
    )


def test_shot(monkeypatch):
    monkeypatch.setattr(presence, "FEWEST_RARE", 1)  # An untrained head makes classes rare.
    model, step = second_step(methods.SHOT, weight=0.7, warmup=0.0)
    plain = Plain(model)
    features, membership = unit(plain.features(TARGET)), plain.outputs(TARGET)
    for _ in range(2):
        centroids = membership.T @ features
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True) + 1e-9
        membership = np.eye(3)[(features @ centroids.T).argmax(axis=1)]
    shares = (membership.sum(axis=0) + 10) / (12 + 30)

    def loss():
        outputs, pseudo = plain.outputs(TARGET), plain.task(TARGET, membership.argmax(axis=1))
        total = entr(outputs).sum(axis=1).mean() + divergence(outputs, shares) + 0.7 * pseudo
        return 0.03 * total

    step()
    plain.assert_descended(backbone=loss, head=lambda: 0)


def test_so_hot():
    model, step = second_step(methods.SoHoT, weight=0.7, mean_weight=0.4, per_class=4)
    plain = Plain(model)

    def moments(x, label):
        rows = unit(plain.features(x[label == Y]))
        centred = rows - rows.mean(axis=0)
        third = np.einsum("ni,nj,nk->ijk", centred, centred, centred)
        return rows.mean(axis=0), centred.T @ centred / 4, third / 4

    def loss():
        gaps = [
            [((a - b) ** 2).sum() for a, b in zip(moments(X, y), moments(TARGET, y), strict=True)]
            for y in range(3)
        ]
        task = plain.task(np.r_[X, X, TARGET], np.tile(Y, 3))
        return task + np.mean(gaps, axis=0) @ [0.4, 0.7 / 2, 0.7 / 2]

    step(target=None, target_labelled=(TARGET, Y), steps_per_epoch=1)
    plain.assert_descended(backbone=loss, head=loss)


def test_neighbourhood_consistency():
    options = {"weight": 0.7, "share_weight": 0.4, "neighbours": 1, "warmup": 0.0}
    model, step = second_step(methods.NeighbourhoodConsistency, **options)
    plain = Plain(model)
    features = plain.features(TARGET)
    directions = unit(features - features.mean(axis=0))
    nearest = (directions @ directions.T - 2 * np.eye(12)).argmax(axis=1)
    partners = np.where(nearest[nearest] == np.arange(12), nearest, np.arange(12))
    shares = assign_to_prototypes(plain.features(X), Y, features, 3).mean(axis=0)
    shares = shares if np.abs(shares - 1 / 3).sum() / 2 > 0.2 else np.full(3, 1 / 3)

    def loss():
        outputs = plain.outputs(TARGET)
        agreement = np.log((outputs * outputs[partners]).sum(axis=1)).mean()
        spread = divergence(np.r_[outputs, outputs[partners]], shares)
        return plain.task() + RAMP * (-0.7 * agreement + 0.4 * spread)

    step()
    plain.assert_descended(backbone=loss, head=loss)
