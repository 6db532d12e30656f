"""Which weights each loss moves, and by how much, against gradients written out by hand."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from kerasda import losses, methods, retrieval
from tests.shifts import accuracy, blobs, dense_backbone, same_weights, shapes, small_backbone

(X, Y), (TARGET, _) = blobs(12, 0), blobs(12, 1, shift=1.0)
RATE = 0.1
RAMP = 2 / (1 + np.exp(-10 * 0.5)) - 1  # At the second of two steps.


def second_step(method, **options):
    """A model that is halfway through training, and a function that takes its next SGD step."""
    head = keras.Sequential([keras.Input((6,)), layers.Dense(3, "softmax")])
    model = method(dense_backbone(), head=head, seed=0, **options)
    model.compile(keras.optimizers.SGD(RATE))

    def step(**data):
        data = {"target": TARGET, "batch_size": 12, "shuffle": False, "verbose": 0} | data
        return model.fit(X, Y, epochs=2, initial_epoch=1, **data).history

    model.schedule.step.assign(1)
    return model, step


def descend(loss, *parts, rate=RATE):
    """Takes a step of plain gradient descent in place."""
    weights = [weight for part in parts for weight in part.trainable_weights]
    with tf.GradientTape() as tape:
        value = loss()
    for weight, gradient in zip(weights, tape.gradient(value, weights), strict=True):
        weight.assign_sub(rate * gradient)


def assert_step_equals(model, step, by_hand):
    start = model.get_weights()
    by_hand()
    expected = [weight.numpy() for weight in model.trainable_weights]
    model.set_weights(start)
    step()
    for weight, value in zip(model.trainable_weights, expected, strict=True):
        np.testing.assert_allclose(weight, value, atol=2e-6, err_msg=weight.path)


def task(model):
    return tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(Y, model(X)))


def verdicts(model):
    return [model.discriminator(model.backbone(x)) for x in (X, TARGET)]


def logits(model, x):
    logarithms = tf.math.log(model(x))
    return logarithms - tf.reduce_mean(logarithms, 1, keepdims=True)


def test_dann_reverses_only_the_gradient_into_the_backbone():
    model, step = second_step(methods.DANN, weight=0.7, backbone_rate=0.25)

    def by_hand():
        with tf.GradientTape(persistent=True) as tape:
            classes, domains = task(model), losses.domain_crossentropy(*verdicts(model))
            rules = [
                (model.backbone, 0.25 * (classes - 0.7 * RAMP * domains)),
                (model.head, classes),
                (model.discriminator, domains),
            ]
        for part, loss in rules:
            for weight in part.trainable_weights:
                weight.assign_sub(RATE * tape.gradient(loss, weight))

    assert_step_equals(model, step, by_hand)


def test_domain_confusion_updates_in_turn():
    model, step = second_step(methods.DomainConfusion, weight=0.7, warmup=0.0)

    def by_hand():
        descend(lambda: losses.domain_crossentropy(*verdicts(model)), model.discriminator)
        descend(
            lambda: task(model) + 0.7 * RAMP * losses.domain_confusion(*verdicts(model)),
            model.backbone,
            model.head,
        )

    assert_step_equals(model, step, by_hand)


def test_mcd_moves_classifiers_apart_and_the_encoder_against_them():
    model, step = second_step(methods.MCD, weight=0.7)

    def loss(sign):
        rival = [tf.nn.softmax(model.rival(model.backbone(x))) for x in (X, TARGET)]
        rival_task = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(Y, rival[0]))
        gap = tf.reduce_mean(tf.reduce_sum(tf.abs(model(TARGET) - rival[1]), 1))
        shares = [tf.reduce_mean(each, 0) + 1e-6 for each in (model(TARGET), rival[1])]
        imbalance = -0.01 * sum(tf.reduce_mean(tf.math.log(each)) for each in shares)
        return task(model) + rival_task + imbalance + sign * 0.7 * RAMP * gap

    def by_hand():
        descend(lambda: loss(-1), model.head, model.rival)
        descend(lambda: loss(1), model.backbone)

    assert_step_equals(model, step, by_hand)


def test_adda_moves_only_the_targets_encoder_and_the_discriminator():
    model, step = second_step(methods.ADDA, warmup=0.0)

    def on_target():
        return model.discriminator(model.target_backbone(TARGET))

    def by_hand():
        descend(
            lambda: losses.domain_crossentropy(verdicts(model)[0], on_target()), model.discriminator
        )
        rate = RATE * model.objective_rates["encoder"]
        descend(
            lambda: -tf.reduce_mean(tf.math.log_sigmoid(on_target())),
            model.target_backbone,
            rate=rate,
        )

    assert_step_equals(model, step, by_hand)


ADDED_TERMS = {
    methods.DDC: lambda m: losses.linear_mmd(m.backbone(X), m.backbone(TARGET)),
    methods.DAN: lambda m: (
        losses.mmd(m.backbone(X), m.backbone(TARGET)) + losses.mmd(logits(m, X), logits(m, TARGET))
    ),
    methods.JAN: lambda m: losses.joint_mmd(
        *([m.backbone(x), m(x)] for x in (X, TARGET)), [[0.25, 0.5, 1, 2, 4], [1]]
    ),
    methods.MCC: lambda m: losses.class_confusion(logits(m, TARGET)),
}


@pytest.mark.parametrize("method", ADDED_TERMS)
def test_a_joint_method_descends_the_sum_of_its_terms(method):
    model, step = second_step(method, weight=0.7)

    def loss():
        return task(model) + 0.7 * RAMP * ADDED_TERMS[method](model)

    assert_step_equals(model, step, lambda: descend(loss, model.backbone, model.head))


def test_rtn_trains_the_source_through_its_residual_and_predicts_without_it():
    model, step = second_step(methods.RTN, weight=0.7, entropy_weight=0.2, residual_weight=90)

    def loss():
        source = model.source_classifier(logits(model, X))
        mmd = losses.tensor_mmd(*([model.backbone(x), logits(model, x)] for x in (X, TARGET)))
        entropy = tf.reduce_mean(losses.entropy(model(TARGET)))
        classes = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(Y, source))
        residual = tf.reduce_mean(tf.square(source - logits(model, X)))
        return classes + 90 * residual + RAMP * (0.7 * mmd + 0.2 * entropy)

    assert_step_equals(model, step, lambda: descend(loss, model))


def test_cdan_judges_the_outer_product_weighted_by_certainty():
    model, step = second_step(methods.CDAN)
    products = [np.einsum("nk,nd->nkd", model(x), model.backbone(x)) for x in (X, TARGET)]
    expected = losses.domain_crossentropy(
        *(model.discriminator(product.reshape(12, -1)) for product in products),
        *(1 + np.exp(-losses.entropy(model(x))) for x in (X, TARGET)),
    )
    assert step()["domain_loss"] == pytest.approx([float(expected)], rel=1e-4)


def test_two_stream_ties_weights_by_a_learned_line():
    model, step = second_step(methods.TwoStream, warmup=0.0)
    source = model.backbone.get_weights()
    model.target_backbone.set_weights([1.1 * weight + 0.05 for weight in source])
    error = sum(((0.1 * weight + 0.05) ** 2).sum() for weight in source)
    assert step()["tie_loss"] == pytest.approx([np.exp(error) - 1], rel=1e-4)
    assert model.scales.numpy().max() > 1 and model.offsets.numpy().max() > 0


def test_shot_adapts_without_a_source_and_keeps_the_classifier():
    model, _ = second_step(methods.SHOT)
    model.schedule.step.assign(0)
    head, backbone = model.head.get_weights()[0], model.backbone.get_weights()[0]
    model.fit(target=TARGET, epochs=2, verbose=0)
    assert np.array_equal(model.head.get_weights()[0], head)
    assert not np.array_equal(model.backbone.get_weights()[0], backbone)


@pytest.mark.parametrize("holds_a_few", [False, True])
def test_shot_leaves_out_a_class_that_the_target_lacks_but_keeps_a_rare_one(holds_a_few):
    inputs, labels = blobs(300, 1)
    rare = np.flatnonzero(labels == 2)[: 8 * holds_a_few]
    model = methods.SHOT(dense_backbone(), seed=0)
    model.compile()
    model.fit(blobs(300, 0), target=np.r_[inputs[labels < 2], inputs[rare]], steps=200, verbose=0)
    assert model.centroids.numpy()[2].any() == holds_a_few
    assert (model.shares.numpy()[2] > 0.01) == holds_a_few


def test_adabn_stores_the_targets_exact_statistics():
    norm, (target, _) = layers.BatchNormalization(), blobs(2000, 1, shift=3.0)
    model = methods.AdaBN(keras.Sequential([keras.Input((4,)), norm]), 3)
    model.compile()
    model.fit(X, Y, target=target, epochs=1, steps_per_epoch=1, verbose=0)
    np.testing.assert_allclose(norm.moving_mean, target.mean(0), rtol=1e-3)
    np.testing.assert_allclose(norm.moving_variance, target.var(0), rtol=1e-3)


@pytest.mark.parametrize("method", [methods.PixelDA, methods.DTN])
@pytest.mark.parametrize("objective", ["classifier", "discriminator", "generator"])
def test_each_generative_objective_moves_only_its_own_weights(method, objective):
    model = method(small_backbone(), 3, warmup=0.0, seed=0)
    model.compile(run_eagerly=True)
    model.objective_rates = {name: float(name == objective) for name in model.objectives()}
    before = {id(weight): weight.numpy() for weight in model.trainable_weights}
    images, labels = shapes(8, 0)
    model.fit(images, labels, target=images[::-1], epochs=1, batch_size=8, verbose=0)
    parts = {
        "classifier": model.backbone,
        "discriminator": model.discriminator,
        "generator": model.generator,
    }
    for name, part in parts.items():
        moved = any(
            (weight.numpy() != before[id(weight)]).any() for weight in part.trainable_weights
        )
        assert moved == (name == objective)
    assert model.translate(images).shape == model.translator()(images).shape == images.shape


def test_dah_codes_retrieve_their_class():
    (x, y), (target, target_labels) = blobs(90, 0), blobs(90, 1, shift=0.3)
    model = methods.DAH(dense_backbone(), bits=16, dropout=0.0, seed=0)
    model.compile()
    model.fit(x, y, target=target, epochs=2, steps_per_epoch=100, verbose=0)
    queries, database = model.encode(target), model.encode(x)
    assert queries.shape == (90, 16) and queries.dtype == bool
    assert retrieval.mean_average_precision(queries, target_labels, database, y) > 0.9
    assert np.mean(y[retrieval.nearest(queries, database, 1)[:, 0]] == target_labels) > 0.9


def test_mean_average_precision():
    database = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 1], [1, 1, 1]], bool)
    score = retrieval.mean_average_precision(database[:1], [7], database, np.array([7, 0, 7, 0]))
    assert score == pytest.approx((1 + 2 / 3) / 2)


def test_distillation_follows_its_teacher_where_the_source_says_nothing():
    (x, y), (target, labels) = blobs(60, 0), blobs(60, 1, shift=4.0)
    teacher = methods.SourceOnly(dense_backbone(), dropout=0.0, seed=0)
    teacher.compile()
    teacher.fit(target - 4, labels, epochs=1, steps_per_epoch=200, verbose=0)
    teacher.backbone.layers[0].bias.assign_sub(4 * teacher.backbone.layers[0].kernel.numpy().sum(0))
    backbone = keras.Sequential([keras.Input((4,)), layers.Identity()])
    student = methods.Distillation(backbone, teacher=teacher, dropout=0.0, seed=0)
    student.compile()
    student.fit(x, (y + 1) % 3, target=target, epochs=1, steps_per_epoch=300, verbose=0)
    assert accuracy(student, target, labels) > 0.9
    assert len(student.weights) < len(teacher.weights)


def test_a_student_learns_its_teachers_features_and_saves_without_them(tmp_path):
    source, (target, labels) = blobs(60, 0), blobs(60, 1)
    options = {"teacher": np.eye(3)[labels], "feature_weight": 2.0, "seed": 0}

    def fit(**teaching):
        student = methods.Distillation(dense_backbone(), **options | teaching)
        student.compile()
        student.fit(source, target=target, epochs=2, steps_per_epoch=150, verbose=0)
        return student

    student = fit(teacher=fit(teacher_features=target + 9))
    assert student.history.history["feature_loss"][-1] < 0.2
    student.save(tmp_path / "student.keras")
    assert same_weights(student, keras.saving.load_model(tmp_path / "student.keras"))
    with pytest.raises(ValueError, match="60 inputs but 9 teacher_features"):
        fit(teacher_features=target[:9])


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (methods.SoHoT, "needs `target_labelled`"),
        (methods.DRCN, "needs images"),
        (methods.PixelDA, "needs images"),
        (methods.AdaBN, "needs trainable batch normalization"),
        (methods.DAH, "takes no `head`"),
    ],
)
def test_a_method_says_what_it_lacks(method, message):
    with pytest.raises(ValueError, match=message):
        second_step(method)[1]()
