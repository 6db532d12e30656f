"""The adaptation methods. Each is a `keras.Model`; `Method` documents what they share."""

import pkgutil

from kerasda.methods.adabn import AdaBN
from kerasda.methods.adda import ADDA
from kerasda.methods.advent import ADVENT
from kerasda.methods.base import Method
from kerasda.methods.cdan import CDAN
from kerasda.methods.conv_m import ConvMDA
from kerasda.methods.coral import DeepCORAL
from kerasda.methods.dacs import DACS
from kerasda.methods.dah import DAH
from kerasda.methods.dan import DAN
from kerasda.methods.dann import DANN
from kerasda.methods.ddc import DDC
from kerasda.methods.distillation import Distillation
from kerasda.methods.domain_confusion import DomainConfusion
from kerasda.methods.drcn import DRCN
from kerasda.methods.dtn import DTN
from kerasda.methods.fda import FDA
from kerasda.methods.jan import JAN
from kerasda.methods.mcc import MCC
from kerasda.methods.mcd import MCD
from kerasda.methods.mdd import MDD
from kerasda.methods.neighbourhood import NeighbourhoodConsistency
from kerasda.methods.pixel_da import PixelDA
from kerasda.methods.rman import RMAN
from kerasda.methods.rtn import RTN
from kerasda.methods.shot import SHOT
from kerasda.methods.so_hot import SoHoT
from kerasda.methods.source_only import SourceOnly
from kerasda.methods.two_stream import TwoStream

METHODS: dict[str, type[Method]] = {
    "source_only": SourceOnly,
    "ddc": DDC,
    "dan": DAN,
    "coral": DeepCORAL,
    "domain_confusion": DomainConfusion,
    "dann": DANN,
    "rman": RMAN,
    "rtn": RTN,
    "dah": DAH,
    "conv_m": ConvMDA,
    "drcn": DRCN,
    "so_hot": SoHoT,
    "two_stream": TwoStream,
    "cdan": CDAN,
    "jan": JAN,
    "adda": ADDA,
    "mcd": MCD,
    "mdd": MDD,
    "mcc": MCC,
    "adabn": AdaBN,
    "shot": SHOT,
    "pixel_da": PixelDA,
    "dtn": DTN,
    "neighbourhood": NeighbourhoodConsistency,
    "advent": ADVENT,
    "fda": FDA,
    "dacs": DACS,
}


def method_named(name: str) -> type[Method]:
    """Returns one of `METHODS`, or imports a method of your own from `package.module:Class`."""
    if name in METHODS:
        return METHODS[name]
    if ":" not in name:
        raise ValueError(f"Unknown method {name!r}. Choose from: {', '.join(METHODS)}")
    try:
        method = pkgutil.resolve_name(name)
    except (AttributeError, ImportError) as error:
        raise ValueError(f"Cannot import the method {name}: {error}") from error
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise ValueError(f"{name} is not a subclass of kerasda.methods.Method")
    return method


__all__ = [
    "ADDA",
    "ADVENT",
    "CDAN",
    "DACS",
    "DAH",
    "DAN",
    "DANN",
    "DDC",
    "DRCN",
    "DTN",
    "FDA",
    "JAN",
    "MCC",
    "MCD",
    "MDD",
    "METHODS",
    "RMAN",
    "RTN",
    "SHOT",
    "AdaBN",
    "ConvMDA",
    "DeepCORAL",
    "Distillation",
    "DomainConfusion",
    "Method",
    "NeighbourhoodConsistency",
    "PixelDA",
    "SoHoT",
    "SourceOnly",
    "TwoStream",
    "method_named",
]
