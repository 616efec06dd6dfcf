"""Holds the estimates of `ms-sched check` against the runs that were made."""

from cluster import Outcome
from commands import say
from table import Table, figure


def measured(outcome: Outcome) -> dict[str, list[float]]:
    """In the form of `Job.estimates`. Workers that host shards have no counts of that traffic."""
    job, steps = outcome.job, outcome.summary["steps"]
    if job.servers == 0:
        return {"worker": [outcome.peak_bytes["worker"]]}
    counters = outcome.summary["counters"].values()
    up, down = (
        [each[key] / steps for each in counters] for key in ("request_bytes", "reply_bytes")
    )
    return {
        "worker": [outcome.peak_bytes["worker"], max(up), max(down)],
        "pserver": [outcome.peak_bytes["pserver"], sum(down) / job.servers, sum(up) / job.servers],
    }


def measure(table: Table, outcomes: dict[str, Outcome]) -> None:
    memory = table.row("Estimates of `check`", "Error in a node's memory", "%")
    traffic = table.row("Estimates of `check`", "Error in a node's traffic", "%")
    for name, outcome in outcomes.items():
        estimates = outcome.job.estimates()
        for role, figures in measured(outcome).items():
            for row, real, estimate in zip(
                (memory, traffic, traffic), figures, estimates[role], strict=False
            ):
                row.values.append(100 * abs(estimate / real - 1))
                say(f"{name}, {role}: {figure(estimate)} bytes expected, {figure(real)} measured")
    for row in memory, traffic:
        row.targets.append(("all ≤ 20", max(row.values) <= 20 if row.values else None))
