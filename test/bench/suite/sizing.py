"""Holds the estimates of `ms-sched check` against the runs that were made."""

from pathlib import Path

from cluster import SYNCHRONOUS, Job, Outcome, train
from commands import CannotRun, generated_log, say
from table import Table, figure

GROUP = "Estimates of `check`"


def traffic(outcome: Outcome, counters: dict[str, int]) -> list[float]:
    """What a node sends and receives in a step, less what a worker's own shards account for."""
    job = outcome.job
    remote = 1 if job.servers else 1 - 1 / job.workers
    reduced = counters.get("communicator_0_bytes", 0)
    return [
        (remote * sum(counters.get(key, 0) for key in keys) + reduced) / outcome.summary["steps"]
        for keys in (("request_bytes", "shard_reply_bytes"), ("reply_bytes", "shard_request_bytes"))
    ]


def measured(outcome: Outcome, role: str) -> list[float]:
    """The most of any node of the role, in the form of `Job.estimates`."""
    counters = outcome.summary["counters"]
    nodes = [traffic(outcome, each) for name, each in counters.items() if name.startswith(role)]
    return [outcome.peak_bytes[role], *map(max, zip(*nodes, strict=True))]


def measure(table: Table, folder: Path, outcomes: dict[str, Outcome]) -> None:
    for name, changes in ("asynchronous", ()), ("synchronous", SYNCHRONOUS):
        job = Job(generated_log(folder, 300_000), ["trainer.thread_num=4", *changes])
        try:
            outcomes[f"4 threads, {name}"] = train(job)
        except CannotRun as error:
            table.row(GROUP, f"A job of 4 threads, {name}").why_not = str(error)
    memory = table.row(GROUP, "Error in a node's memory", "%")
    moved = table.row(GROUP, "Error in a node's traffic", "%")
    for name, outcome in outcomes.items():
        for role, estimates in outcome.job.estimates().items():
            for row, real, estimate in zip(
                (memory, moved, moved), measured(outcome, role), estimates, strict=True
            ):
                row.values.append(100 * abs(estimate / real - 1))
                say(f"{name}, {role}: {figure(estimate)} bytes expected, {figure(real)} measured")
    for row in memory, moved:
        row.never_over(20)
