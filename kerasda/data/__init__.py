"""Reading a domain from files, arrays or datasets."""

from kerasda.data.benchmarks import load_benchmark
from kerasda.data.domain import Domain
from kerasda.data.inspection import inspect
from kerasda.data.loading import load

__all__ = ["Domain", "inspect", "load", "load_benchmark"]
