"""Runs a command as two workers on loopback."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor


def run_workers(command_of):
    """Returns what each worker printed, given a function from its index to its command."""
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]

    def work(index):
        config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
        variables = os.environ | {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": "127.0.0.1"}
        return subprocess.check_output(command_of(index), env=variables, text=True, timeout=400)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, range(2)))
