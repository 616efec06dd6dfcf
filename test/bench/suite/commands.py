"""Runs the programs that measure: Flotilla's own, and the peers in their environments."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = ROOT / "build/bin"
JOB = ROOT / "configs/criteo.yaml"
PATIENCE_SECONDS = 1800


class CannotRun(Exception):
    """Says why a measurement is missing from the table."""


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CannotRun(str(error)) from error
    if result.returncode != 0:
        raise CannotRun(last_line(result.stderr) or f"it ended with status {result.returncode}")
    return result.stdout


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def say(news: str) -> None:
    print(news, file=sys.stderr, flush=True)


@cache
def generated_log(folder: Path, rows: int, seed: int = 1) -> Path:
    path = folder / f"log-{rows}-{seed}.tsv"
    output_of(PROGRAMS / "worker", "generate", path, f"--rows={rows}", f"--seed={seed}")
    os.sync()  # Or it would be written out during a measurement.
    return path


def part(*words: object) -> dict[str, float]:
    return json.loads(output_of(ROOT / "build/test/bench_parts", *words))


def need_own_network(why: str) -> None:
    if not os.environ.get("FLOTILLA_BENCH_ISOLATED"):
        raise CannotRun(f"{why}, and this user cannot make a network namespace")


def python_of(environment: str) -> Path:
    folder = Path(os.environ["FLOTILLA_BENCH_ENVIRONMENTS"]) / environment
    if not (folder / "installed.txt").exists():
        raise CannotRun(f"pip could not install test/bench/peers/{environment}.txt")
    return folder / "bin/python"


def peer(environment: str, script: str, *arguments: object) -> dict[str, Any]:
    command = python_of(environment), "-B", ROOT / "test/bench/peers" / script, *arguments
    return json.loads(last_line(output_of(*command)))
