"""Each loss against the plainest NumPy that states it, over several seeded shapes."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

from kerasda import losses


@pytest.fixture(params=range(3))
def draw(request):
    random = np.random.default_rng(request.param)
    rows, others, width = random.integers(3, 9, 3)

    def pair(width=width):
        source, target = random.normal(size=(rows, width)), random.normal(1, 2, (others, width))
        return source.astype("float32"), target.astype("float32")

    return pair


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-5)


def entropy(p):
    return -(p * np.log(p)).sum(-1)


def kernel_matrix(source, target, bandwidths):
    rows = np.concatenate([source, target])
    distances = ((rows[:, None] - rows[None]) ** 2).sum(-1)
    scale = distances[~np.eye(len(rows), dtype=bool)].mean()
    return sum(np.exp(-distances / (scale * width)) for width in bandwidths)


def unbiased_mmd(kernel, count):
    source, target = range(count), range(count, len(kernel))
    return (
        np.mean([kernel[pair] for pair in itertools.permutations(source, 2)])
        + np.mean([kernel[pair] for pair in itertools.permutations(target, 2)])
        - 2 * np.mean([kernel[pair] for pair in itertools.product(source, target)])
    )


def test_linear_mmd(draw):
    source, target = draw()
    close(losses.linear_mmd(source, target), np.linalg.norm(source.mean(0) - target.mean(0)) ** 2)


def test_mmd(draw):
    source, target = draw()
    kernel = kernel_matrix(source, target, [0.25, 0.5, 1, 2, 4])
    close(losses.mmd(source, target), unbiased_mmd(kernel, len(source)))
    close(losses.mmd(100 * target, 100 * source), losses.mmd(source, target))


def test_mmd_has_a_finite_gradient_on_identical_rows():
    rows = tf.Variable(np.ones((4, 3), "float32"))
    with tf.GradientTape() as tape:
        loss = losses.mmd(rows, rows)
    assert np.isfinite(tape.gradient(loss, rows)).all()


def test_joint_mmd(draw):
    first, second = draw(), draw(2)
    kernel = kernel_matrix(*first, [1, 2]) * kernel_matrix(*second, [3])
    sources, targets = zip(first, second, strict=True)
    close(losses.joint_mmd(sources, targets, [[1, 2], [3]]), unbiased_mmd(kernel, len(first[0])))


def test_tensor_mmd_equals_mmd_on_the_outer_products(draw):
    sources, targets = zip(draw(), draw(2), strict=True)
    outer = [np.einsum("ni,nj->nij", *x).reshape(len(x[0]), -1) for x in (sources, targets)]
    close(
        losses.tensor_mmd(sources, targets, [1]),
        unbiased_mmd(kernel_matrix(*outer, [1]), len(outer[0])),
    )


def test_coral(draw):
    source, target = draw()
    gap = np.cov(source.T) - np.cov(target.T)
    close(losses.coral(source, target), (gap**2).sum() / (4 * source.shape[1] ** 2))


def test_feature_maps_are_averaged_over_positions():
    source, target = np.random.default_rng(0).normal(size=(2, 5, 3, 3, 4)).astype("float32")
    close(losses.coral(source, target), losses.coral(source.mean((1, 2)), target.mean((1, 2))))


@pytest.mark.parametrize("order", [2, 3, 4])
def test_scatter_distance(draw, order):
    def scatter(rows):
        powers = [functools.reduce(np.multiply.outer, [x] * order) for x in rows - rows.mean(0)]
        return np.mean(powers, axis=0)

    classes = [draw(), draw()]
    expected = np.mean([((scatter(s) - scatter(t)) ** 2).sum() for s, t in classes])
    close(losses.scatter_distance(*map(np.stack, zip(*classes, strict=True)), order), expected)


def test_domain_crossentropy_and_confusion(draw):
    source, target = draw(1)
    on_source, on_target = -np.log(expit(source[:, 0])), -np.log(1 - expit(target[:, 0]))
    close(losses.domain_crossentropy(source, target), (on_source.mean() + on_target.mean()) / 2)
    weights = [np.abs(x[:, 0]) for x in draw(1)]
    close(
        losses.domain_crossentropy(source, target, *weights),
        (np.average(on_source, weights=weights[0]) + np.average(on_target, weights=weights[1])) / 2,
    )
    uniform = [-(np.log(expit(x)) + np.log(1 - expit(x))).mean() / 2 for x in (source, target)]
    close(losses.domain_confusion(source, target), np.mean(uniform))
    close(losses.domain_confusion(0 * source, 0 * target), np.log(2))


def test_margin_disparity(draw):
    (source, target), (source_rival, target_rival) = draw(), draw()
    on_source = softmax(source_rival, 1)[range(len(source)), source.argmax(1)]
    on_target = softmax(target_rival, 1)[range(len(target)), target.argmax(1)]
    close(
        losses.margin_disparity(source, source_rival, target, target_rival, 3),
        -3 * np.log(on_source).mean() - np.log(1 - on_target + 1e-6).mean(),
    )


def test_prediction_losses(draw):
    logits, other = draw()[0], draw()[0]
    p, q = softmax(logits, 1), softmax(other, 1)
    close(losses.entropy(p), entropy(p))
    close(losses.certainty_weights(p), 1 + np.exp(-entropy(p)))
    close(losses.classifier_discrepancy(p, q), np.abs(p - q).mean())
    close(
        losses.soft_crossentropy(q, logits, 2), -(q * np.log(softmax(logits / 2, 1))).sum(1).mean()
    )
    divergence = (p.mean(0) * np.log(p.mean(0) / q.mean(0))).sum()
    np.testing.assert_allclose(losses.share_divergence(p, q.mean(0)), divergence, atol=3e-3)


def test_class_confusion(draw):
    logits = draw()[1]
    p = softmax(logits / 2.5, 1)
    correlation = p.T @ np.diag(1 + np.exp(-entropy(p))) @ p
    correlation /= correlation.sum(1, keepdims=True)
    close(losses.class_confusion(logits), (correlation.sum() - np.trace(correlation)) / p.shape[1])


def test_hash_losses(draw):
    source, target = map(np.tanh, draw())
    labels = np.arange(len(source)) % 2
    terms, weights = [], []
    for i, j in itertools.product(range(len(source)), repeat=2):
        agreement, similar = source[i] @ source[j] / 2, labels[i] == labels[j]
        terms.append(np.log1p(np.exp(agreement)) - similar * agreement)
        weights.append(10 if similar else 1)
    close(losses.hash_pairwise(source, labels), np.average(terms, weights=weights))
    close(losses.hash_quantization(source), ((source - np.sign(source)) ** 2).mean())
    attention = softmax(target @ source.T, 1)
    by_class = np.stack([attention[:, labels == label].sum(1) for label in (0, 1)], 1)
    close(losses.hash_entropy(source, labels, target, 2), entropy(by_class).mean())


def test_image_losses():
    a, b, mask = np.random.default_rng(0).random((3, 2, 4, 5, 3), "float32")
    errors = ((a - b) * mask).reshape(2, 60)
    expected = ((errors**2).sum(1) / 60 - errors.sum(1) ** 2 / 60**2).mean()
    close(losses.masked_pairwise_error(a, b, mask), expected)
    close(losses.total_variation(a), sum(np.abs(np.diff(a, axis=axis)).mean() for axis in (1, 2)))
