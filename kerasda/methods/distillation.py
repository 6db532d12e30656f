from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kerasda import losses
from kerasda.data import Domain
from kerasda.data.storage import slices, stack
from kerasda.engine.feed import Columns
from kerasda.losses.common import as_rows
from kerasda.methods.base import Method
from kerasda.types import Shape, Terms, View

SKETCH_UNITS = 256


@keras.saving.register_keras_serializable(package="kerasda")
class Distillation(Method):
    """Teaches any backbone from source labels and a teacher's predictions on the target.

    `L = task + weight * CE(teacher's probabilities, student's) + feature_weight * (1 - cos(f, g))`
    on target inputs, where `f` is a random sketch of the teacher's centred features and `g` a
    linear map of the student's. The teacher is not saved with the student.

    Args:
        teacher: Any trained method, or its probabilities `[N, classes]` for the target's inputs in
            the order given to `fit`. A method's class names become the student's.
        teacher_features: `[N, width]`, in the same order. Defaults to those of a trained method.
        weight: Of the teacher's probabilities.
        feature_weight: Of the teacher's features. They say more about an image than its class
            does, which helps the student on new images.
        *args, **kwargs: See `Method`.

    Example:

        student = Distillation("mobilenet_v2", teacher=adapted)
        student.compile()
        student.fit(source, target=target)
    """

    needs_classes = True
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
        self.learn_from(teacher, teacher_features)

    def learn_from(
        self, teacher: Method | np.ndarray | None, features: np.ndarray | None = None
    ) -> None:
        # As attributes, Keras would make the teacher a sublayer.
        self.get_teacher, self.get_teacher_features = lambda: teacher, lambda: features

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        if self.feature_weight:
            features = keras.Input(shapes["features"][-1:])
            mapping = [layers.BatchNormalization(), layers.Dense(SKETCH_UNITS)]
            self.projection = keras.Sequential([features, *mapping], name="projection")

    def target_columns(self, target: Domain) -> Columns:
        teacher, features = self.get_teacher(), self.get_teacher_features()
        if teacher is None:
            raise ValueError("Distillation needs a `teacher`; a loaded student no longer has one")
        if not isinstance(teacher, Method):
            wanted = teacher
        elif self.feature_weight and features is None:
            inputs = {"inputs": teacher.arrays_of(target)}
            wanted, features = teacher.target_network.infer(inputs, ["outputs", "features"])
        else:
            wanted = teacher.predict(target, verbose=0)
        if np.shape(wanted) != (len(target), self.num_classes):
            raise ValueError(
                f"Expected the teacher's probabilities to have shape "
                f"{(len(target), self.num_classes)}. Received: {np.shape(wanted)}"
            )
        columns = {"wanted": np.asarray(wanted, np.float32)}
        return columns | ({"sketch": self._sketch(features, target)} if self.feature_weight else {})

    @staticmethod
    def _sketch(features: np.ndarray | None, target: Domain) -> np.ndarray:
        """Of one width for any teacher, so that the student can be built before it is known."""
        if features is None or np.shape(features)[:-1] != (len(target),):
            raise ValueError(
                f"`feature_weight` needs `teacher_features` of shape ({len(target)}, width). "
                f"Received: {None if features is None else np.shape(features)}"
            )
        mean = np.mean(features, axis=0)
        mixing = np.random.default_rng(0).standard_normal((len(mean), SKETCH_UNITS), np.float32)
        return stack(np.float32(rows - mean) @ mixing for rows in slices(features, 4096))

    def adaptation_terms(self, source: View, target: View) -> Terms:
        imitation = losses.soft_crossentropy(target["wanted"], target["logits"])
        terms = {"distillation_loss": self.weight * imitation}
        if self.feature_weight:
            mapped = self.projection(as_rows(target["features"]), training=True)
            negated = keras.losses.cosine_similarity(target["sketch"], as_rows(mapped))
            terms["feature_loss"] = self.feature_weight * (1 + ops.mean(negated))
        return terms
