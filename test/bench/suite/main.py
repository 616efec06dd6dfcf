"""Measures Flotilla, its peers and the hardware's limits in turns, and prints one table.

It exits 1 unless every target is met.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import daily
import formats
import models
import modes
import own_loop
import parts
import recovery
import scale
import serving
import sizing
import strain
import strategies
import tables
import tls
import training
from cluster import Outcome
from commands import ROOT, CannotRun, output_of, python_of
from table import Table

SECTIONS = [
    "training",
    "models",
    "modes",
    "parts",
    "formats",
    "scale",
    "strain",
    "recovery",
    "strategies",
    "tls",
    "tables",
    "daily",
    "serving",
    "own-loop",
]
LEAST_ROWS = 50_000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="test/bench/run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the generated log")
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each one gets")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="of the training rates")
    arguments = parser.parse_args()
    if arguments.rows < LEAST_ROWS or arguments.rounds < 1:
        parser.error(f"--rows must be at least {LEAST_ROWS}, and --rounds at least 1")
    if arguments.plot and not ("training" in arguments.only and arguments.plot.parent.is_dir()):
        parser.error("--plot needs the section 'training', and a folder that exists")
    return arguments


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


def plot(table: Table, folder: Path, file: Path) -> None:
    rates = {
        group: {row.title: row.values for row in table.groups[group] if row.values}
        for group in (training.LARGE, training.SMALL)
    }
    (folder / "rates.json").write_text(json.dumps(rates))
    output_of(python_of("torch"), ROOT / "test/bench/plot.py", folder / "rates.json", file)


def main() -> int:
    arguments = parse_arguments()
    table = Table()
    outcomes: dict[str, Outcome] = {}
    # Beside the build, since /tmp may be in memory.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as name:
        folder = Path(name)
        if "training" in arguments.only:
            outcomes |= training.measure(table, folder, arguments.rows, arguments.rounds)
        if "models" in arguments.only:
            models.measure(table, folder, arguments.rows, arguments.rounds)
        if "modes" in arguments.only:
            modes.measure(table, folder, arguments.rounds)
        if "parts" in arguments.only:
            parts.measure(table, arguments.rounds)
        if "formats" in arguments.only:
            outcomes |= formats.measure(table, folder, arguments.rows, arguments.rounds)
        if "scale" in arguments.only:
            outcomes |= scale.measure(table, folder, arguments.rounds)
        if "strain" in arguments.only:
            outcomes |= strain.measure(table, folder)
        if "recovery" in arguments.only:
            recovery.measure(table, folder, arguments.rounds)
        if "strategies" in arguments.only:
            strategies.measure(table, folder, arguments.rounds)
        if "tls" in arguments.only:
            tls.measure(table, folder, arguments.rounds)
        if "tables" in arguments.only:
            tables.measure(table, folder, arguments.rounds)
        if "daily" in arguments.only:
            daily.measure(table, folder)
        if "serving" in arguments.only:
            serving.measure(table, folder, arguments.rounds)
        if "own-loop" in arguments.only:
            own_loop.measure(table, folder, arguments.rows, arguments.rounds)
        if outcomes:
            sizing.measure(table, folder, outcomes)
        print(f"{hardware()}; {arguments.rows:,} rows; {arguments.rounds} turns each.\n")
        print(table.markdown(), end="", flush=True)
        if arguments.plot:
            plot(table, folder, arguments.plot)
    return 0 if table.is_met() else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CannotRun as error:
        sys.exit(f"the benchmark cannot go on: {error}")
