from typing import Any

import keras
import numpy as np

from kerasda import losses
from kerasda.data import Domain
from kerasda.methods.base import Method
from kerasda.training.feed import Columns
from kerasda.types import Terms, View


@keras.saving.register_keras_serializable(package="kerasda")
class Distillation(Method):
    """Teaches any backbone from source labels and a teacher's predictions on the target.

    `L = task + weight * CE(teacher's probabilities, student's)` on target inputs. The teacher is
    not saved with the student.

    Args:
        teacher: Any trained method, or its probabilities `[N, classes]` for the target's inputs in
            the order given to `fit`. A method's class names become the student's.
        weight: Of the teacher's term.
        *args, **kwargs: See `Method`.

    Example:

        student = Distillation("mobilenet_v2", teacher=adapted)
        student.compile()
        student.fit(source, target=target)
    """

    needs_classes = True
    unsaved_arguments = ("teacher",)

    def __init__(
        self,
        *args: Any,
        teacher: Method | np.ndarray | None = None,
        weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        if isinstance(teacher, Method):
            kwargs.setdefault("class_names", teacher.class_names)
        super().__init__(*args, **kwargs)
        self.weight = weight
        self.learn_from(teacher)

    def learn_from(self, teacher: Method | np.ndarray | None) -> None:
        self.get_teacher = lambda: teacher  # As an attribute, Keras would make it a sublayer.

    def target_columns(self, target: Domain) -> Columns:
        teacher = self.get_teacher()
        if teacher is None:
            raise ValueError("Distillation needs a `teacher`; a loaded student no longer has one")
        wanted = teacher.predict(target, verbose=0) if isinstance(teacher, Method) else teacher
        if np.shape(wanted) != (len(target), self.num_classes):
            raise ValueError(
                f"Expected the teacher's probabilities to have shape "
                f"{(len(target), self.num_classes)}. Received: {np.shape(wanted)}"
            )
        return {"wanted": np.asarray(wanted, np.float32)}

    def adaptation_terms(self, source: View, target: View) -> Terms:
        imitation = losses.soft_crossentropy(target["wanted"], target["logits"])
        return {"distillation_loss": self.weight * imitation}
