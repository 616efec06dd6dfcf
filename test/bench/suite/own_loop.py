"""A PyTorch model on flotilla.torch, beside PyTorch's own parameter server."""

import json
import runpy
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from commands import PROGRAMS, ROOT, generated_log, output_of, peer, python_of
from table import Table
from training import LARGE, SMALL, TEST_ROWS, arrays


def tunables() -> str:
    """Those of the peer."""
    return str(runpy.run_path(str(ROOT / "test/bench/peers/processes.py"))["MALLOC_TUNABLES"])


def launch(folder: Path, *arguments: object) -> dict[str, Any]:
    variables = f"PYTHONPATH={ROOT / 'build/python'}", f"GLIBC_TUNABLES={tunables()}"
    cluster = (
        "--workers=2",
        "--servers=1",
        "--set=strategy.mode=ps",
        "--output",
        folder / "own-loop",
    )
    program = python_of("torch"), "-B", ROOT / "test/bench/peers/flotilla_deepfm.py", *arguments
    shutil.rmtree(folder / "own-loop", ignore_errors=True)
    text = output_of(PROGRAMS / "ms-sched", "launch", *cluster, "--", "env", *variables, *program)
    return dict(json.loads(text.splitlines()[0]))


def measure(table: Table, folder: Path, rows: int, rounds: int) -> None:
    data = arrays(folder, generated_log(folder, rows), generated_log(folder, TEST_ROWS, seed=2))
    for group, layers in (LARGE, []), (SMALL, ["--hidden", "64", "32"]):
        row = partial(table.row, f"Own loop: {group.lower()}", unit="examples/s")
        turns = [
            (row("flotilla.torch, with oneDNN's products"), partial(launch, folder, data)),
            (row("flotilla.torch, with nn.Linear"), partial(launch, folder, data, "--gemm=stock")),
            (
                row("PyTorch {version}, RPC parameter server"),
                partial(peer, "torch", "torch_deepfm.py", data, "--mode=ps"),
            ),
        ]
        for own, run in turns * rounds:
            with own.measuring():
                report = run(*layers)
                own.version = report["version"]
                own.values.append(report["examples_per_second"])
                own.aucs.append(report["auc"])
        turns[0][0].at_least(1, turns[2][0], "PyTorch's")
        turns[1][0].beside(turns[2][0], "PyTorch's")
