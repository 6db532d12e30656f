"""Each method, from MNIST to USPS, against itself without its adaptation terms."""

import functools

import keras
import pytest
from keras import layers

from kerasda.data import load_benchmark
from kerasda.data.sampling import some_of_each
from kerasda.methods import METHODS
from tests.shifts import accuracy

pytestmark = pytest.mark.usefixtures("benchmark_data")

MARGIN = 0.04
# The defaults of these are too cautious for so short a run.
OPTIONS = {
    "ddc": {"weight": 0.2},
    "dann": {"weight": 1.0},
    "drcn": {"weight": 10.0},
    "pixel_da": {"filters": 8, "blocks": 1},
    "so_hot": {"weight": 5.0, "mean_weight": 5.0},
    "two_stream": {"weight": 1.0},
}
# These gain even without their terms, from target labels or from the target's batch statistics.
CONTROLS = {"so_hot": {"weight": 0.0, "mean_weight": 0.0}, "two_stream": {"weight": 0.0}}
# DTN's encoder is too weak here to keep a digit's class; the contract tests cover it.
NAMES = [x for x in METHODS if not METHODS[x].needs_masks and x not in ("source_only", "dtn")]


@functools.cache
def digits(name, part, per_class):
    domain = load_benchmark(name, part)
    domain = domain.take(some_of_each(domain.required_labels(), per_class, 0))
    return domain.pixels((16, 16))[..., :1], domain.required_labels()


@functools.cache
def reached(name, **options):
    """The accuracy on USPS's test images. A dense network does badly there, as they are larger."""
    keras.utils.set_random_seed(0)
    stack = [keras.Input((16, 16, 1)), layers.Rescaling(1 / 255), layers.Flatten()]
    backbone = keras.Sequential([*stack, layers.Dense(64, "relu")])
    model = METHODS[name](backbone, bottleneck_units=32, dropout=0.1, seed=0, **options)
    model.compile()
    model.fit(
        digits("mnist", "train", 200),
        target=digits("usps", "train", 200)[0],
        target_labelled=digits("usps", "train", 2) if name == "so_hot" else None,
        steps=500,
        steps_per_epoch=100,
        batch_size=32,
        verbose=0,
    )
    return accuracy(model, *digits("usps", "test", 100))


@pytest.mark.parametrize("name", NAMES)
def test_adapts(name):
    control = reached(name, **CONTROLS[name]) if name in CONTROLS else reached("source_only")
    assert reached(name, **OPTIONS.get(name, {})) > control + MARGIN
