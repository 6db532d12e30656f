"""Keeps the start-up and converter chatter of TensorFlow and its relatives off the terminal."""

import logging
import os
import sys
import warnings


def silence_libraries() -> None:
    """Much of the chatter comes from native code and has no switch, so its stream is closed.

    Python's own `sys.stderr`, and with it errors and progress bars, still reaches the terminal.
    Setting `KERASDA_DEBUG` leaves everything on.
    """
    if os.environ.get("KERASDA_DEBUG"):
        return
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    warnings.filterwarnings("always", module="kerasda", category=UserWarning)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
