"""Caps on this process, for tests of what must be refused quickly or fail cleanly."""

import resource
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def capped(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@contextmanager
def little_memory_and_time():
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    start = time.process_time()
    with capped(resource.RLIMIT_AS, in_use + 100 * 2**20):
        yield
    assert time.process_time() - start < 5


def full_disk(bytes_a_file):
    return capped(resource.RLIMIT_FSIZE, bytes_a_file)
