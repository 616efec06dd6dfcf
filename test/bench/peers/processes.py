"""Runs a peer's processes on this host, and sees that none outlives the measurement."""

import ctypes
import json
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait
from typing import Any

Report = dict[str, Any]
Role = Callable[[], Report | None]

TIME_LIMIT = 900  # seconds
PR_SET_PDEATHSIG = 1
# glibc then keeps freed tensors mapped, and backs the tables with huge pages.
MALLOC_SETTINGS = {"trim_threshold": 2**30, "mmap_threshold": 2**25, "hugetlb": 1}
MALLOC_TUNABLES = ":".join(f"glibc.malloc.{key}={value}" for key, value in MALLOC_SETTINGS.items())


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in held]


def end_with_parent(signal_number: int = signal.SIGKILL) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal_number)


def play(role: Role, folder: str, outcome: Connection) -> None:
    """Sends the role's report or its error, and stays for as long as the others may need it."""
    end_with_parent()
    os.chdir(folder)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        if report := role():
            outcome.send(report)
    except Exception as error:
        traceback.print_exc()
        outcome.send(" ".join(f"{type(error).__name__}: {error}".split())[:300])
    time.sleep(TIME_LIMIT)


def first_report(outcomes: dict[Connection, str]) -> Report:
    ready = wait(list(outcomes), TIME_LIMIT)
    for outcome, name in outcomes.items():
        if outcome in ready:
            try:
                message = outcome.recv()
            except EOFError:
                message = "its process ended"
            if isinstance(message, str):
                sys.exit(f"{name} failed: {message}")
            return message
    sys.exit(f"there was no result after {TIME_LIMIT} seconds")


def run(roles: dict[str, Role], environment: dict[str, str]) -> None:
    """Gives each role a process, and prints the report that one of them returns.

    They share a temporary working directory, so they can meet through files.
    """
    os.environ.update(environment, GLIBC_TUNABLES=MALLOC_TUNABLES)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        outcomes = {}
        try:
            for name, role in roles.items():
                receiver, sender = context.Pipe(duplex=False)
                context.Process(target=play, args=(role, folder, sender)).start()
                sender.close()
                outcomes[receiver] = name
            report = first_report(outcomes)
        finally:
            children = context.active_children()
            for child in children:
                child.kill()
            for child in children:
                child.join()
    print(json.dumps(report))
