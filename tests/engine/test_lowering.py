import re

import numpy as np

from benchmarks.stablehlo import lower
from kerasda.methods import ADDA


def test_a_step_with_several_optimizers_lowers_with_every_argument(tmp_path):
    lower(ADDA, tmp_path / "step.npz")
    step = np.load(tmp_path / "step.npz")
    program = step["program"].tobytes().decode()
    signature = re.search(r"func\.func (?:public )?@main\(.*", program)[0]
    assert signature.count("%arg") == sum(name.startswith("arr_") for name in step)
    assert "mhlo.copy" not in program
    assert step["change"].any()
