"""Judging a model without target labels.

Name any of `SCORES` as the `monitor` of a Keras callback, and `fit` logs it after each epoch:

    stop = keras.callbacks.EarlyStopping(monitor="target_score", restore_best_weights=True)
"""

from kerasda.selection.prototypes import assign_to_prototypes
from kerasda.selection.scores import SCORES, Evidence, score

__all__ = ["SCORES", "Evidence", "assign_to_prototypes", "score"]
