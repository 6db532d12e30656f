import os
from pathlib import Path

import pytest

from kerasda.backbones import PRESETS


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["KERASDA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def benchmark_data():
    if not os.environ.get("KERASDA_DATA"):
        pytest.skip("KERASDA_DATA does not point to the benchmark data")
    return Path(os.environ["KERASDA_DATA"])


@pytest.fixture
def needs_weights():
    """Skips a test if the hub cannot be reached, except in CI, where that is a failure."""

    def require(name):
        try:
            PRESETS[name].published.locate()
        except OSError:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"cannot download the weights of {name}")

    return require
