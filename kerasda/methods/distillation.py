from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kerasda import losses
from kerasda.data import Domain
from kerasda.data.conversion import with_given_columns
from kerasda.data.storage import slices, stack
from kerasda.losses.common import as_rows
from kerasda.methods.base import Method
from kerasda.types import Shape, Terms, View

SKETCH_UNITS = 256


@dataclass(frozen=True)
class Teacher:
    """A trained method or its answers. Keras does not look in here, so neither is ever saved."""

    answers: Method | np.ndarray | None
    features: np.ndarray | None

    def answer(self, target: Domain, with_features: bool) -> Domain:
        """Returns the target with `teacher_probabilities` and any `teacher_features` as columns."""
        target = with_given_columns(target, teacher_features=self.features)
        if isinstance(model := self.answers, Method):
            wanted = {"teacher_probabilities": "outputs"}
            if with_features and self.features is None:
                wanted["teacher_features"] = "features"
            rows = model.target_network.infer(
                {"inputs": model.arrays_of(target)}, [*wanted.values()]
            )
            return replace(
                target, columns={**target.columns, **dict(zip(wanted, rows, strict=True))}
            )
        return with_given_columns(target, teacher_probabilities=self.answers)


class Distillation(Method):
    """Teaches any backbone from source labels and a teacher's predictions on the target.

    `L = task + weight * CE(teacher's probabilities, student's) + feature_weight * (1 - cos(f, g))`
    on target inputs, where `f` is a random sketch of the teacher's centred features and `g` a
    linear map of the student's.

    The teacher is not saved with the student. A trained student that has none learns from labels
    like any model, and holds to its own earlier answers on any `target`. A segmenter takes the
    teacher's masks, at its own size, in the target's column `labels`.

    Args:
        teacher: Any trained method, or its probabilities `[N, classes]` for the target's inputs in
            the order given to `fit`. A method's class names become the student's. A dataset that
            shuffles must yield them itself, in dictionaries with `teacher_probabilities`.
        teacher_features: An array `[N, width]` in the same order, or a dataset's key of that name.
            Defaults to the features of a trained method.
        weight: The factor on the teacher's probabilities.
        feature_weight: The factor on the teacher's features. They say more about an image than
            its class does, which helps the student on new images.
        *args, **kwargs: See `Method`.

    Example:

        student = Distillation("mobilenet_v2", teacher=adapted)
        student.compile()
        student.fit(source, target=target)
    """

    segments = True
    needs_classes = True
    requires = ("source",)
    unsaved_arguments = ("teacher", "teacher_features")

    def __init__(
        self,
        *args: Any,
        teacher: Method | np.ndarray | None = None,
        teacher_features: np.ndarray | None = None,
        weight: float = 1.0,
        feature_weight: float = 0.0,
        **kwargs: Any,
    ) -> None:
        if isinstance(teacher, Method):
            kwargs.setdefault("class_names", teacher.class_names)
        super().__init__(*args, **kwargs)
        self.weight = weight
        self.feature_weight = feature_weight
        self.teacher = Teacher(teacher, teacher_features)

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        if self.feature_weight:
            features = keras.Input(shapes["features"][-1:])
            mapping = [layers.BatchNormalization(), layers.Dense(SKETCH_UNITS)]
            self.projection = keras.Sequential([features, *mapping], name="projection")

    def with_target_columns(self, target: Domain) -> Domain:
        if self.task.is_dense:
            if "labels" not in target.columns:
                raise ValueError("Distilling a segmenter needs a target with a column of `labels`")
            return target
        target = self.teacher.answer(target, with_features=bool(self.feature_weight))
        is_taught = "teacher_probabilities" in target.columns
        if not is_taught and not self.account.history:
            raise ValueError("Distillation needs a `teacher`")
        if not is_taught:
            target = Teacher(self, None).answer(target, with_features=False)
        columns = dict(target.columns)
        if (shape := np.shape(columns["teacher_probabilities"])) != (len(target), self.num_classes):
            raise ValueError(
                f"Expected the teacher's probabilities to have shape "
                f"{(len(target), self.num_classes)}. Received: {shape}"
            )
        features = columns.pop("teacher_features", None)
        if self.feature_weight and is_taught:
            if features is None or features.ndim != 2:
                raise ValueError("`feature_weight` needs `teacher_features` of shape (N, width)")
            columns["teacher_sketch"] = _sketch(features)
        return replace(target, columns=columns)

    def adaptation_terms(self, source: View, target: View) -> Terms:
        if "teacher_probabilities" not in target:
            return {}
        imitation = losses.soft_crossentropy(target["teacher_probabilities"], target["logits"])
        terms = {"distillation_loss": self.weight * imitation}
        if "teacher_sketch" in target:
            mapped = self.projection(as_rows(target["features"]), training=True)
            negated = keras.losses.cosine_similarity(target["teacher_sketch"], as_rows(mapped))
            terms["feature_loss"] = self.feature_weight * (1 + ops.mean(negated))
        return terms


def _sketch(features: np.ndarray) -> np.ndarray:
    """Projects any teacher's features to one width, so that a student can be built before it."""
    mean = np.mean(features, axis=0)
    mixing = np.random.default_rng(0).standard_normal((len(mean), SKETCH_UNITS), np.float32)
    return stack(np.float32(rows - mean) @ mixing for rows in slices(features, 4096))
