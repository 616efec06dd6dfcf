"""What faults, replicas and checkpoints cost."""

import re
import time
from pathlib import Path

from cluster import ENDLESS, Cluster, Job, train
from commands import CannotRun, generated_log, part
from table import Table

GROUP = "Recovery"
REPLICATED = "cluster.replication_factor=2"
MINUTE = 60
TABLE_ROWS = 74_000_000  # 10 GB, with their ids and Adagrad's state.


def rate_of_a_minute(cluster: Cluster, victim: str) -> float:
    """The victim, if any, is killed and started again as the minute begins."""
    before, start = cluster.status()["examples"], time.monotonic()
    if victim:
        cluster.replace(victim)
    time.sleep(MINUTE)
    return (cluster.status()["examples"] - before) / (time.monotonic() - start)


def kills(table: Table, log: Path, rounds: int) -> None:
    rows = {
        "": table.row(GROUP, "2 workers and 2 pservers with a replica, undisturbed", "examples/s"),
        "worker": table.row(GROUP, "A worker killed every 60 s", "examples/s"),
        "pserver": table.row(GROUP, "A pserver killed every 60 s", "examples/s"),
    }
    outage = table.row(GROUP, "From a kill until training goes on", "s")
    pause = table.row(GROUP, "The pause for a checkpoint's cut", "ms")
    job = Job(log, [ENDLESS, REPLICATED], servers=2)
    with outage.measuring(), Cluster(job) as cluster:
        cluster.start_nodes()
        cluster.await_training()
        rate_of_a_minute(cluster, "")  # The tables grow at first.
        # The order turns, so that a drift of the rate favours none.
        for turn in range(rounds):
            for victim in [*rows, *rows][turn % 3 :][:3]:
                with rows[victim].measuring():
                    rows[victim].values.append(rate_of_a_minute(cluster, victim))
        outage.values = figures(cluster, r"recovered at .* after ([\d.]+) s")
    with pause.measuring(), Cluster(Job(log, [ENDLESS, "checkpoint.every_seconds=5"])) as cluster:
        cluster.start_nodes()
        time.sleep(MINUTE / 2)
        pause.values = figures(cluster, r"a pause of (\d+) ms")
    for victim in "worker", "pserver":
        rows[victim].at_least(0.95, rows[""], "undisturbed")
    outage.never_over(2)


def figures(cluster: Cluster, pattern: str) -> list[float]:
    if found := re.findall(pattern, (cluster.folder / "log").read_text()):
        return [float(number) for number in found]
    raise cluster.failure()


def replica(table: Table, log: Path, rounds: int) -> None:
    row = table.row(GROUP, "The rate with a replica over that without, on 2 pservers", "×")
    for _ in range(rounds):
        with row.measuring():
            one, two = (train(Job(log, changes, servers=2)) for changes in ([], [REPLICATED]))
            row.values.append(
                two.summary["examples_per_second"] / one.summary["examples_per_second"]
            )


def large_table(table: Table, folder: Path) -> None:
    rows = {
        key: (table.row(GROUP, name, unit), scale)
        for key, name, unit, scale in [
            ("write_bytes_per_second", "Limit: writing 10 GB to the disk", "GB/s", 1e-9),
            ("save_bytes_per_second", "Saving a table of 10 GB while it trains", "GB/s", 1e-9),
            ("longest_step_seconds", "The longest step meanwhile", "ms", 1e3),
            ("memory_ratio", "The memory meanwhile, over that before", "×", 1),
            ("read_bytes_per_second", "Limit: reading it from the disk", "GB/s", 1e-9),
            ("load_bytes_per_second", "Loading it", "GB/s", 1e-9),
        ]
    }
    try:
        report = part("checkpoint", TABLE_ROWS, folder)
    except CannotRun as error:
        rows["save_bytes_per_second"][0].why_not = str(error)
        return
    for key, (row, scale) in rows.items():
        row.values.append(report[key] * scale)
    rows["memory_ratio"][0].at_most(1.25)


def measure(table: Table, folder: Path, rounds: int) -> None:
    log = generated_log(folder, 500_000)
    kills(table, log, rounds)
    replica(table, log, rounds)
    large_table(table, folder)
