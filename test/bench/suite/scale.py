"""Jobs that are very short, wide or large."""

import json
import tempfile
from pathlib import Path

from cluster import SYNCHRONOUS, Job, Outcome, train
from commands import PROGRAMS, CannotRun, generated_log, output_of
from table import Table

GROUP = "Scale"


def one_step(table: Table, folder: Path, rounds: int) -> None:
    row = table.row(GROUP, "A job of one step, from start to exit", "s")
    with row.measuring():
        row.values += [train(Job(generated_log(folder, 1024))).seconds for _ in range(rounds)]
    row.at_most(1)


def digest_alone(job: Job) -> str:
    with tempfile.TemporaryDirectory(dir=job.log.parent) as output:
        output_of(PROGRAMS / "worker", *job.arguments(), f"--output={output}")
        return json.loads((Path(output) / "summary.json").read_text())["model_digest"]


def many_nodes(table: Table, folder: Path) -> dict[str, Outcome]:
    row = table.row(GROUP, "The scheduler of 32 workers and 8 pservers", "% of a core")
    job = Job(generated_log(folder, 300_000), [*SYNCHRONOUS, "trainer.lanes=32"], 32, 8)
    outcomes = {}
    with row.measuring():
        outcome = outcomes["32 workers"] = train(job)
        row.values.append(100 * outcome.cpu_seconds["ms-sched"] / outcome.seconds)
        is_same = outcome.summary["model_digest"] == digest_alone(job)
        row.targets.append(("the digest of one process", is_same))
    row.at_most(5)
    return outcomes


def free_memory() -> int:
    lines = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * int(lines["MemAvailable"].split()[0])


def large_parameter(table: Table, folder: Path) -> dict[str, Outcome]:
    row = table.row(GROUP, "Two steps with a dense parameter of 3 GB", "s")
    changes = ["model.hidden=[27392, 27392]", "optimizer.type=sgd", "trainer.batch_size=4"]
    job = Job(generated_log(folder, 8), [*SYNCHRONOUS, *changes, "trainer.lanes=1"], workers=1)
    outcomes = {}
    with row.measuring():
        if free_memory() < 14e9:
            raise CannotRun("it needs 14 GB of free memory")
        outcome = outcomes["3 GB"] = train(job)
        row.values.append(outcome.seconds)
        moved = outcome.summary["counters"]["worker-0"]
        least = min(moved["request_bytes"] / 2, moved["reply_bytes"] / 2, outcome.model_bytes)
        row.targets.append(("pushed, pulled and saved", least > 3e9))
    return outcomes


def measure(table: Table, folder: Path, rounds: int) -> dict[str, Outcome]:
    one_step(table, folder, rounds)
    return many_nodes(table, folder) | large_parameter(table, folder)
