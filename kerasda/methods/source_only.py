from kerasda.methods.base import Method


class SourceOnly(Method):
    """No adaptation: the baseline that every method is measured against.

    It never sees an unlabelled target input. A `target` only sets the length of an epoch, so that
    it takes as many steps as the method it is compared with. Arguments are those of `Method`.
    """

    segments = True
    requires = ("source",)
    adapts_on = ("source", "target_labelled")
