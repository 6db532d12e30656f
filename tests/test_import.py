import os
import subprocess
import sys


def test_importing_sets_no_environment_variable():
    # TensorFlow sets some of its own, so it is left out.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    program = "import os; old = dict(os.environ); import kerasda.data; assert os.environ == old"
    subprocess.run(
        [sys.executable, "-c", program], env=environment | {"KERASDA_LAZY_IMPORTS": "1"}, check=True
    )
