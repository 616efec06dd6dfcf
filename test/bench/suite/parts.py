"""Transfers and tables, each beside its limit or its peer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from commands import need_own_network, part, peer
from table import Row, Table

Report = dict[str, Any]
SCALES = {"GB/s": 1e-9, "M rows/s": 1e-6, "M keys/s": 1e-6, "ms": 1e3, "×": 1}


def open_mpi() -> Report:
    need_own_network("mpirun listens on every address")
    return peer("torch", "mpi_allreduce.py")


def measure(table: Table, rounds: int) -> None:
    turns: list[tuple[Callable[[], Report], list[tuple[Row, str]]]] = []

    def add(name: str, unit: str, key: str, source: Callable[[], Report] | None = None) -> Row:
        """With no source, the figure comes from the report of the row before."""
        if source:
            turns.append((source, []))
        turns[-1][1].append((row := table.row("Parts", name, unit), key))
        return row

    def own(*words: object) -> Callable[[], Report]:
        return partial(part, *words)

    keys, transfer = ("M keys/s", "keys_per_second"), ("GB/s", "bytes_per_second")
    seconds, reading = ("ms", "seconds"), ("M rows/s", "rows_per_second")
    add("Limit: random rows of 64 bytes from memory, one core", *reading, own("gather"))
    echo = add("Limit: TCP echo of a sparse pull and push", *keys, own("echo"))
    fewer = add("Sparse pull + push, 1 million rows", *keys, own("sparse", 10**6))
    sparse = add("Sparse pull + push, 10 million rows", *keys, own("sparse", 10**7))
    stream = add("Limit: TCP stream", *transfer, own("stream"))
    dense = add("Dense push + pull, 16 MiB", *transfer, own("dense"))
    gloo = add("Allreduce of 1 MiB, Gloo", *seconds, partial(peer, "torch", "gloo_allreduce.py"))
    mpi = add("Allreduce of 1 MiB, Open MPI {version}", *seconds, open_mpi)
    allreduce = add("Allreduce of 1 MiB, Flotilla", *seconds, own("allreduce"))
    memory = add("Table memory over its contents, at worst", "×", "ratio", own("growth", 2 * 10**7))
    pause = add("Longest pull of 10,000 new rows", "ms", "pause_seconds")

    for _ in range(rounds):
        for source, figures in turns:
            report = None
            for row, key in figures:
                with row.measuring():
                    report = report or source()
                    row.version = report.get("version", "")
                    row.values.append(report[key] * SCALES[row.unit])

    sparse.at_least(0.4, echo, "the echo")
    sparse.at_least(0.7, fewer, "a tenth of the rows")
    dense.at_least(0.7, stream, "the stream")
    allreduce.at_most(1, gloo, "Gloo")
    allreduce.at_most(1.25, mpi, "Open MPI")
    memory.never_over(1.25)
    pause.never_over(50)
