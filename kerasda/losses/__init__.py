"""The losses of domain adaptation, as plain functions of tensors. All compute in float32."""

from kerasda.losses.adversarial import (
    domain_confusion,
    domain_crossentropy,
    margin_disparity,
)
from kerasda.losses.discrepancy import joint_mmd, linear_mmd, mmd, tensor_mmd
from kerasda.losses.hashing import hash_entropy, hash_pairwise, hash_quantization
from kerasda.losses.images import masked_pairwise_error, total_variation
from kerasda.losses.moments import coral, scatter_distance
from kerasda.losses.predictions import (
    certainty_weights,
    class_confusion,
    classifier_discrepancy,
    entropy,
    share_divergence,
    soft_crossentropy,
)

__all__ = [
    "certainty_weights",
    "class_confusion",
    "classifier_discrepancy",
    "coral",
    "domain_confusion",
    "domain_crossentropy",
    "entropy",
    "hash_entropy",
    "hash_pairwise",
    "hash_quantization",
    "joint_mmd",
    "linear_mmd",
    "margin_disparity",
    "masked_pairwise_error",
    "mmd",
    "scatter_distance",
    "share_divergence",
    "soft_crossentropy",
    "tensor_mmd",
    "total_variation",
]
