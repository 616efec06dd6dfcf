"""Starts the real executables in a scratch folder, on loopback, and leaves none running."""

import json
import os
import random
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
PATIENCE = 240
ROLES = {"ms-sched": "MS_SCHED", "pserver": "MS_PSERVER", "worker": "MS_WORKER"}
ENDLESS = ("--set", "trainer.epochs=1000000")


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"{SHARED / path} is not here")
    return SHARED / path


def unpacked(path, folder=ROOT / "build/debian"):
    """A file of a Debian package that test/run has unpacked."""
    if not (folder / path).exists():
        pytest.skip(f"{folder / path} is not here")
    return folder / path


def sets(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def free_port():
    """One below the range from which the system hands out ports, so that it stays free."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
                return port
            except OSError:
                continue


def until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def clicks(count, seed=0):
    """Rows of label, price, user and item, in which the label depends on all three."""
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        user, item, price = draw.randrange(50), draw.randrange(30), draw.randrange(100)
        chance = 0.05 + 0.3 * (user % 2) + 0.4 * (item % 3 == 0) + 0.2 * (price > 50)
        rows.append([int(draw.random() < chance), price, f"u{user}", f"i{item}"])
    return rows


class Process:
    def __init__(self, command, environment, folder, number, **options):
        self.out_path, self.log_path = folder / f"{number}.out", folder / f"{number}.log"
        with self.out_path.open("wb") as out, self.log_path.open("wb") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": log, **options}
            self.popen = subprocess.Popen(command, env=environment, cwd=folder.parent, **options)
        self.pid = self.popen.pid

    @property
    def out(self):
        return self.out_path.read_text()

    @property
    def log(self):
        return self.log_path.read_text()

    def peak_bytes(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def says(self, text):
        until(lambda: text in self.log or self.popen.poll() is not None, repr(text))
        assert text in self.log
        return self

    def ends(self, status=0, saying="", within=PATIENCE):
        assert self.popen.wait(within) == status, self.log
        assert saying in self.log, self.log
        return self


class Host:
    def __init__(self, programs, folder):
        self.programs, self.folder, self.processes = programs, folder, []
        self.variables = {"MS_SCHED_HOST": "127.0.0.1", "MS_SCHED_PORT": free_port()}
        self.everywhere = {"CUDA_VISIBLE_DEVICES": ""}  # A real GPU would change the results.
        self.size(1, 1)
        (folder / "processes").mkdir()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.popen.kill()
            process.popen.wait()
        for log in self.folder.glob("processes/*.log"):
            text = log.read_text()
            assert "Sanitizer" not in text and "runtime error" not in text, text

    def size(self, workers, servers):
        self.variables |= {"MS_WORKER_NUM": workers, "MS_SERVER_NUM": servers}

    def use_stand_in(self, **variables):
        """From now on programs find a GPU: the plug-in's own sources, on the CUDA stand-in."""
        plugin = self.programs.parent / "test/libstand_in_plugin.so"
        if not plugin.exists():
            pytest.skip(f"{plugin} is built only with the CUDA toolkit and NCCL")
        self.everywhere = {"FLOTILLA_CUDA_PLUGIN": plugin, **variables}

    def needs_arrow(self):
        if not (self.programs.parent / "lib/libflotilla_arrow.so").exists():
            pytest.skip("the Arrow plug-in is not built")

    def python(self, source, name="program.py"):
        """The command that runs this source, with the package that was built with the programs."""
        package = self.programs.parent / "python"
        if not list(package.glob("flotilla/_core*.so")):
            pytest.skip("the Python package is built only with FLOTILLA_PYTHON")
        self.everywhere |= {"PYTHONPATH": package, "PYTHONDONTWRITEBYTECODE": 1}
        return [sys.executable, "-u", self.write(name, textwrap.dedent(source))]

    def write(self, name, contents):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return name

    def write_yaml(self, name="job.yaml", **sections):
        return self.write(name, yaml.safe_dump(sections, sort_keys=False))

    def write_rows(self, name, rows, header=("label", "price", "user", "item")):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))
        return path

    def write_job(self, **sections):
        """Writes job.yaml, a small synchronous DeepFM with these changes, and its data."""
        self.write_rows("train.csv", clicks(2000))
        self.write_rows("test.csv", clicks(501, seed=1))
        job = {
            "strategy": {"mode": "ps", "sync": True},
            "data": {
                "train": "train.csv",
                "eval": "test.csv",
                "dense": ["price"],
                "sparse": ["user", "item"],
            },
            "optimizer": {"learning_rate": 0.01},
            "trainer": {"lanes": 4, "batch_size": 16, "epochs": 2},
        }
        for name, changes in sections.items():
            job[name] = job.get(name, {}) | changes if isinstance(changes, dict) else changes
        (self.folder / "job.yaml").write_text(yaml.safe_dump(job))
        return "job.yaml"

    def start(self, program, *arguments, variables=None, within=(), **options):
        """`within` is a command that runs the rest of its arguments."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("MS_", "DMLC_"))}
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        variables = self.everywhere | (variables or {})
        environment |= {k: str(v) for k, v in variables.items() if v is not None}
        command = [*map(str, within), self.programs / program, *map(str, arguments)]
        folder = self.folder / "processes"
        self.processes.append(Process(command, environment, folder, len(self.processes), **options))
        return self.processes[-1]

    def run(self, program, *arguments):
        return self.start(program, *arguments).ends().out

    def daemon(self, program, *arguments, within=(), **variables):
        variables = {"MS_ROLE": ROLES[program], **self.variables, **variables}
        return self.start(program, *arguments, variables=variables, within=within)

    def cluster(self, *arguments, workers=2, servers=2, accelerators=0, output="out"):
        """Starts the daemons as by hand, with only the scheduler given the job. By name."""
        self.size(workers + accelerators, servers)
        daemons = {"scheduler": self.daemon("ms-sched", *arguments, "--output", output)}
        for program, count in (("pserver", servers), ("worker", workers)):
            for rank in range(count):
                daemons[f"{program}-{rank}"] = self.daemon(program, MS_NODE_ID=rank)
        for rank in range(accelerators):
            daemons[f"accelerator-{rank}"] = self.accelerator(MS_NODE_ID=rank)
        return daemons

    def accelerator(self, *arguments, **variables):
        return self.daemon("worker", *arguments, MS_WORKER_KIND="accelerator", **variables)

    def train(self, *arguments, workers=0, servers=1, **more):
        """Trains in a new folder, alone or on a cluster. The summary, with the model's path."""
        output = f"out-{len(self.processes)}"
        if workers == 0:
            self.run("worker", *arguments, "--output", output)
        else:
            daemons = self.cluster(
                *arguments, workers=workers, servers=servers, output=output, **more
            )
            for daemon in daemons.values():
                daemon.ends()
        return self.summary(output) | {"model": self.folder / output / "model"}

    def summary(self, output="out"):
        return json.loads((self.folder / output / "summary.json").read_text())

    def status(self):
        process = self.start("ms-sched", "status", "--json", variables=self.variables)
        return json.loads(process.out) if process.popen.wait(PATIENCE) == 0 else {}

    def await_status(self, condition):
        return until(lambda: (s := self.status()) and condition(s) and s, "a change of the status")

    def await_training(self):
        return until(lambda: (s := self.status()).get("step", 0) > 0 and s, "the first step")
