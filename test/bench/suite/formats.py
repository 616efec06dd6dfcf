"""Each format's reader beside pyarrow's, and how jobs grow with their data."""

import itertools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cluster import SMALL_LAYERS, Job, Outcome, train
from commands import PROGRAMS, generated_log, output_of, part, peer
from table import Table

READING, GROWTH = "Formats", "Ten times the data"
CRITEO = {"columns": ["label", "I1..I13", "C1..C26"], "dense": ["I1..I13"], "sparse": ["C1..C26"]}
BESIDE_ARROW = {
    "TSV": "tsv",
    "gzip": "gz",
    "zstd": "zst",
    "JSON Lines": "jsonl",
    "Parquet": "parquet",
    "ORC": "orc",
}
# With the suffix and the job's `data`.
ALONE: dict[str, tuple[str, dict[str, Any]]] = {
    "MultiSlot": ("multislot", CRITEO),
    "`slot:value`": ("slots", CRITEO | {"columns": None}),
    "libffm, 26 fields": ("libffm", {"sparse": [str(field) for field in range(26)]}),
    "libsvm, 26 ids": ("libsvm", {"sparse": ["features"]}),
    "`.npy`, 13 numbers": ("npy", {"columns": ["label", "I1..I13"], "dense": ["I1..I13"]}),
}
REST_OF_JOB = {"model": {"preset": "lr"}, "trainer": {"batch_size": 512}}
MOST_ROWS = 300_000
ROWS_IN_SMALL_FILE = 300


def respelled(log: Path, suffix: str) -> Path:
    path = log.with_suffix(f".{suffix}")
    if not path.exists():
        peer("torch", "respell.py", log, path)
        os.sync()
    return path


def in_small_files(log: Path) -> Path:
    (folder := log.with_suffix("")).mkdir()
    with log.open("rb") as file:
        for number in itertools.count():
            if not (lines := list(itertools.islice(file, ROWS_IN_SMALL_FILE))):
                break
            (folder / f"{number:05}").write_bytes(b"".join(lines))
    os.sync()
    return folder


def reading(table: Table, log: Path, rounds: int) -> None:
    job = log.parent / "reading.yaml"
    formats = {name: (suffix, CRITEO) for name, suffix in BESIDE_ARROW.items()} | ALONE
    for name, (suffix, data) in formats.items():
        job.write_text(json.dumps({"data": data, **REST_OF_JOB}))
        has_peer = name in BESIDE_ARROW
        arrow = table.row(READING, name + ", pyarrow {version}", "M rows/s") if has_peer else None
        own = table.row(READING, f"{name}, Flotilla", "M rows/s")
        for _ in range(rounds):
            with own.measuring():
                own.values.append(
                    part("text", job, respelled(log, suffix))["rows_per_second"] / 1e6
                )
            if arrow:
                with arrow.measuring():
                    report = peer("torch", "arrow_read.py", respelled(log, suffix))
                    arrow.version = report["version"]
                    arrow.values.append(report["rows_per_second"] / 1e6)
        if arrow and name == "TSV":
            own.at_least(2, arrow, "pyarrow")
        elif arrow:
            own.beside(arrow, "pyarrow")


def tenfold(
    table: Table, folder: Path, rounds: int, name: str, form: Callable[[Path], Path]
) -> list[Outcome]:
    seconds = table.row(GROWTH, f"{name}: time", "×")
    memory = table.row(GROWTH, f"{name}: a worker's memory", "×")
    outcomes = []
    with seconds.measuring():
        logs = [form(generated_log(folder, rows)) for rows in (300_000, 3_000_000)]
        for _ in range(rounds):
            less, more = outcomes = [train(Job(log, [SMALL_LAYERS])) for log in logs]
            seconds.values.append(more.seconds / less.seconds)
            memory.values.append(more.peak_bytes["worker"] / less.peak_bytes["worker"])
    seconds.at_most(11)
    memory.at_most(1.05)
    return outcomes


def predicting(table: Table, log: Path, rounds: int) -> None:
    one = table.row(READING, "`predict` with DeepFM, on one core", "rows/s")
    every = table.row(READING, "The same, on all cores", "rows/s")
    output = log.parent / "scoring"
    job = Job(generated_log(log.parent, 1024))
    output_of(PROGRAMS / "worker", *job.arguments(), f"--output={output}")
    pinned = "taskset", "--cpu-list", min(os.sched_getaffinity(0))
    for row, under in [(one, pinned), (every, ())] * rounds:
        with row.measuring():
            start = time.monotonic()
            scores = output_of(*under, PROGRAMS / "worker", "predict", output / "model", log)
            row.values.append(scores.count("\n") / (time.monotonic() - start))
    every.beside(one, "one core")


def measure(table: Table, folder: Path, rows: int, rounds: int) -> dict[str, Outcome]:
    log = generated_log(folder, min(rows, MOST_ROWS))
    reading(table, log, rounds)
    predicting(table, log, rounds)
    plain = tenfold(table, folder, rounds, "One plain file", lambda each: each)
    tenfold(table, folder, rounds, "One gzip file", lambda each: respelled(each, "gz"))
    tenfold(table, folder, rounds, "One Parquet file", lambda each: respelled(each, "parquet"))
    tenfold(table, folder, rounds, "10,000 small files", in_small_files)
    return {outcome.job.log.stem: outcome for outcome in plain}
