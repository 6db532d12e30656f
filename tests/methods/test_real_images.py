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

MARGIN = 0.03
# The defaults of these are too cautious for so short a run.
OPTIONS = {
    "ddc": {"weight": 0.2},
    "shot": {"encoder_rate": 0.3},
    "coral": {"weight": 4.0},
    "domain_confusion": {"weight": 1.0},
    "dann": {"weight": 1.0},
    "drcn": {"weight": 10.0},
    "pixel_da": {"filters": 8, "blocks": 1},
    "so_hot": {"weight": 5.0, "mean_weight": 5.0},
    "two_stream": {"weight": 1.0, "tie_weight": 0.01},
}
# These differ from `source_only` even without their terms.
CONTROLS = {
    "dah": {"weight": 0.0, "entropy_weight": 0.0},
    "so_hot": {"weight": 0.0, "mean_weight": 0.0},
    "two_stream": {"weight": 0.0, "tie_weight": 0.01},
}
# DTN does not gain in so short a run, so `test_contract.py` tries it on shapes.
NAMES = [x for x in METHODS if not METHODS[x].needs_masks and x not in ("source_only", "dtn")]


@functools.cache
def digits(name, part, per_class):
    domain = load_benchmark(name, part)
    domain = domain.take(some_of_each(domain.required_labels(), per_class, 0))
    border = 1 if name == "mnist" else 0  # Its digits are still the smaller ones without this.
    pixels = domain.pixels((16 + 2 * border,) * 2)[:, border : border + 16, border : border + 16]
    return pixels[..., :1], domain.required_labels()


@functools.cache
def reached(name, **options):
    """The accuracy on USPS's test images. A dense network does badly there, as they are larger."""
    keras.utils.set_random_seed(0)
    stack = [keras.Input((16, 16, 1)), layers.Rescaling(1 / 255), layers.Flatten()]
    backbone = keras.Sequential([*stack, layers.Dense(64, "relu")])
    # Batch normalization would adapt by itself, and so hide a method whose terms do nothing.
    if name not in ("adabn", "dah"):
        options["head"] = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(10, "softmax")])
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
