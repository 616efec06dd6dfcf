"""Starts Flotilla's daemons as by hand, and reads what they use."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from commands import JOB, PATIENCE_SECONDS, PROGRAMS, CannotRun, last_line, output_of

ROLES = {"ms-sched": "MS_SCHED", "pserver": "MS_PSERVER", "worker": "MS_WORKER"}
UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
SYNCHRONOUS = ("strategy.async=false", "strategy.sync=true")
ENDLESS = "trainer.epochs=1000000"
SMALL_LAYERS = "model.hidden=[64, 32]"


@dataclass(frozen=True)
class Job:
    """The benchmark's job with some changes, and its cluster."""

    log: Path
    changes: Sequence[str] = ()
    workers: int = 2
    servers: int = 1
    file: Path = JOB
    variables: Sequence[tuple[str, str]] = ()

    def arguments(self) -> list[str]:
        changes = [f"data.train={json.dumps(str(self.log))}", "trainer.device=cpu"]
        changes += ["checkpoint.at_end=false", *self.changes]
        return [str(self.file), *(f"--set={change}" for change in changes)]

    def estimates(self) -> dict[str, list[float]]:
        """What `check` expects of each role: its memory, and what it sends and receives a step."""
        size = f"--workers={self.workers}", f"--servers={self.servers}"
        plan = output_of(PROGRAMS / "ms-sched", "check", *self.arguments(), *size)
        return {
            role: [float(number) * UNITS[unit] for number, unit in re.findall(r"(\S+) (.?B)", rest)]
            for role, rest in re.findall(r"^#   (worker|pserver) +(.* of memory.*)", plan, re.M)
        }


@dataclass
class Outcome:
    job: Job
    summary: dict[str, Any]
    seconds: float  # From the start of the first daemon to the end of the last.
    model_bytes: int
    peak_bytes: dict[str, int] = field(default_factory=dict)  # Of each role's largest.
    cpu_seconds: dict[str, float] = field(default_factory=dict)


class Cluster:
    def __init__(self, job: Job, host: str = "127.0.0.1") -> None:
        self.job, self.folder = job, Path(tempfile.mkdtemp(dir=job.log.parent))
        self.daemons: list[tuple[str, subprocess.Popen[bytes]]] = []
        with socket.create_server((host, 0)) as probe:
            port = probe.getsockname()[1]
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("MS_")} | {
            "MS_SCHED_HOST": host,
            "MS_SCHED_PORT": str(port),
            "MS_WORKER_NUM": str(job.workers),
            "MS_SERVER_NUM": str(job.servers),
            "MS_CLUSTER_TOKEN": os.urandom(16).hex(),
            **dict(job.variables),
        }
        self.deadline = threading.Timer(PATIENCE_SECONDS, self.kill)

    def __enter__(self) -> Self:
        self.deadline.start()
        self.started = time.monotonic()
        self.start_scheduler()
        return self

    def start_scheduler(self) -> None:
        self.start("ms-sched", *self.job.arguments(), f"--output={self.folder / 'out'}")

    def __exit__(self, *_: object) -> None:
        self.deadline.cancel()
        self.kill()
        for _role, daemon in self.daemons:
            daemon.wait()
        shutil.rmtree(self.folder)

    def kill(self) -> None:
        for _, daemon in self.daemons:
            daemon.kill()

    def start(self, program: str, *arguments: str, under: Sequence[str] = ()) -> None:
        with (self.folder / "log").open("ab") as log:
            daemon = subprocess.Popen(
                [*under, PROGRAMS / program, *arguments],
                env=self.variables | {"MS_ROLE": ROLES[program]},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )
        self.daemons.append((program, daemon))

    def start_nodes(self, servers_under: Sequence[str] = ()) -> None:
        for _ in range(self.job.servers):
            self.start("pserver", under=servers_under)
        for _ in range(self.job.workers):
            self.start("worker")

    def pids(self, role: str = "") -> list[int]:
        if any(daemon.poll() is not None for _, daemon in self.daemons):
            raise self.failure()
        return [daemon.pid for each, daemon in self.daemons if role in ("", each)]

    def replace(self, role: str) -> None:
        """Kills the oldest daemon of a role, and starts another."""
        entry = next(entry for entry in self.daemons if entry[0] == role)
        self.daemons.remove(entry)
        entry[1].kill()
        entry[1].wait()
        self.start_scheduler() if role == "ms-sched" else self.start(role)

    def status_if_any(self) -> dict[str, Any]:
        """Empty while the scheduler starts. It throws once a daemon has ended."""
        self.pids()
        command = [str(PROGRAMS / "ms-sched"), "status", "--json"]
        result = subprocess.run(command, env=self.variables, capture_output=True)
        return json.loads(result.stdout) if result.returncode == 0 else {}

    def status(self) -> dict[str, Any]:
        if not (status := self.status_if_any()):
            raise self.failure()
        return status

    def await_training(self) -> None:
        while self.pids() and b"examples/s" not in (self.folder / "log").read_bytes():
            time.sleep(0.1)

    def failure(self) -> CannotRun:
        return CannotRun(last_line((self.folder / "log").read_text()) or "a daemon was killed")

    def finish(self) -> Outcome:
        usages = []
        for role, daemon in self.daemons:
            _, daemon.returncode, usage = os.wait4(daemon.pid, 0)
            if daemon.returncode != 0:
                raise self.failure()
            usages.append((role, usage))
        seconds = time.monotonic() - self.started
        summary = json.loads((self.folder / "out/summary.json").read_text())
        model_bytes = sum(file.stat().st_size for file in (self.folder / "out/model").iterdir())
        outcome = Outcome(self.job, summary, seconds, model_bytes)
        for role, usage in usages:
            outcome.peak_bytes[role] = max(outcome.peak_bytes.get(role, 0), usage.ru_maxrss * 1024)
            outcome.cpu_seconds[role] = usage.ru_utime + usage.ru_stime
        return outcome


def train(job: Job) -> Outcome:
    with Cluster(job) as cluster:
        cluster.start_nodes()
        return cluster.finish()
