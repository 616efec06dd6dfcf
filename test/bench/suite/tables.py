"""Tables that outgrow memory, that are very large, narrow, or saved as deltas."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

from cluster import SMALL_LAYERS, SYNCHRONOUS, Job, train
from commands import PROGRAMS, CannotRun, generated_log, output_of
from scale import free_memory
from table import Table

LIMIT = 150e6
REPEATABLE = [*SYNCHRONOUS, "trainer.lanes=2"]


def measure_spill(table: Table, folder: Path, rounds: int, width: int, rows: int) -> None:
    group = f"DeepFM of width {width} on Zipf ids, with a pserver that may take 150 MB"
    log = folder / "zipf.tsv"
    output_of(PROGRAMS / "worker", "generate", log, f"--rows={rows}", "--vocabulary=100000000")
    plain = Job(log, [*REPEATABLE, f"model.embedding_dim={width}"])
    limits = {"memory_limit": int(LIMIT), "spill_dir": str(folder / "spill")}
    spilling = replace(plain, changes=[*plain.changes, f"cluster={json.dumps(limits)}"])
    whole = table.row(group, "With no limit", "examples/s")
    tiered = table.row(group, "With a spill", "examples/s")
    size = table.row(group, "The tables", "× the limit")
    peak = table.row(group, "The pserver's peak", "× the limit")
    digests = set()
    for row, job in [(whole, plain), (tiered, spilling)] * rounds:
        with row.measuring():
            outcome = train(job)
            row.values.append(outcome.summary["examples_per_second"])
            digests.add(outcome.summary["model_digest"])
            if row is whole:
                size.values = [sum(each["bytes"] for each in outcome.summary["tables"]) / LIMIT]
            else:
                peak.values.append(outcome.peak_bytes["pserver"] / LIMIT)
    tiered.at_least(0.6, whole, "that")
    tiered.targets.append(("the same digest", len(digests) == 1))
    size.at_least(10)
    peak.never_over(1)
    log.unlink()


def measure_size(table: Table, folder: Path) -> None:
    group = "100 million rows of width 16, with row-wise Adagrad"
    log = folder / "distinct.tsv"
    subprocess.run(
        f"seq 104000000 | paste {'- ' * 26}>{log.name}", shell=True, cwd=folder, check=True
    )
    changes = [
        "data={columns: [label, C1..C25], sparse: [C1..C25], dense: [], label: {at_least: 5e7}}",
        "model={preset: dnn, hidden: [8], tables: {all: [C1..C25]}}",
        "parameters=[{kind: sparse, optimizer: {type: adagrad, row_wise: true}}]",
    ]
    for precision, row_bytes in ("fp32", 8 + 17 * 4), ("bf16", 8 + 17 * 2):
        row = table.row(group, f"The pserver's peak, in {precision}", "× their raw bytes")
        with row.measuring():
            if free_memory() < 11e9:
                raise CannotRun("it needs 11 GB of free memory")
            outcome = train(Job(log, [*changes, f"tables.all.precision={precision}"], workers=1))
            row.values.append(outcome.peak_bytes["pserver"] / (1e8 * row_bytes))
            row.targets.append(("all rows", outcome.summary["table_rows"] == 1e8))
        if precision == "fp32":
            row.at_most(1.25)
    log.unlink()


def measure_precision(table: Table, folder: Path) -> None:
    group = "DeepFM with small layers, on 1,000,000 rows"
    test = generated_log(folder, 200_000, seed=2)
    changes = [*REPEATABLE, SMALL_LAYERS, f"data.eval={json.dumps(str(test))}"]
    rows = {
        name: table.row(group, f"Rows in {name}", "examples/s") for name in ("fp32", "bf16", "fp16")
    }
    for name, row in rows.items():
        with row.measuring():
            job = Job(generated_log(folder, 1_000_000), [*changes, f"tables.*.precision={name}"])
            summary = train(job).summary
            row.values.append(summary["examples_per_second"])
            row.aucs.append(summary["eval"]["auc"])
        if name != "fp32":
            lost = rows["fp32"].auc - row.auc
            row.targets.append((f"{lost:.5f} of AUC lost, < 0.001", lost < 0.001))


def measure(table: Table, folder: Path, rounds: int) -> None:
    measure_spill(table, folder, rounds, width=16, rows=2_000_000)
    measure_spill(table, folder, rounds, width=64, rows=480_000)
    measure_size(table, folder)
    measure_precision(table, folder)
