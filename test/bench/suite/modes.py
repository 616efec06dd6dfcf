"""What stages and batches in flight gain, and `auto` against strategies that are set by hand."""

import socket
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from cluster import SMALL_LAYERS, Cluster, Job, train
from commands import generated_log
from relay import relay
from table import Row, Table

FAR = "127.0.0.2"
UNSET = "strategy={mode: null, async: null}"
# The first layer is narrow, but its input has no zeros to skip, and its stage has the lookups.
BALANCED = f"model={{preset: dnn, hidden: {[1024] * 10}}}"
LARGE_DENSE = f"model={{preset: dnn, hidden: {[2048] * 5}}}"
BY_HAND = {
    "collective": "{mode: collective}",
    "collective, fused": "{mode: collective, fuse_all_reduce_ops: true}",
    "ps": "{mode: ps, sync: true}",
    "pipeline": "{mode: pipeline, pipeline_micro_batch: 4}",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def rate_behind(job: Job, nodes: list[tuple[str, list[str], float]]) -> float:
    """Each node is a program, its variables, and the delay each way of what is sent to it."""
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(job))
        for program, variables, delay in nodes:
            port = free_port()
            if delay > 0:
                stack.enter_context(relay(FAR, port, delay))
                variables = [*variables, f"MS_ADVERTISE_HOST={FAR}", f"MS_NODE_PORT={port}"]
            cluster.start(program, under=["env", *variables])
        return float(cluster.finish().summary["examples_per_second"])


def measure_pipeline(table: Table, folder: Path, rounds: int) -> None:
    group = "Pipeline: 10 layers of up to 1,024, and batches of 4,096"
    changes = [BALANCED, "trainer={batch_size: 4096, lanes: 1, thread_num: 1}"]
    log = generated_log(folder, 81_920)
    whole = table.row(group, "One worker with one thread", "examples/s")
    staged = table.row(group, "Two stages, with 8 micro-batches", "examples/s")
    for row, workers, strategy in [
        (whole, 1, "strategy.mode=collective"),
        (staged, 2, "strategy={mode: pipeline, pipeline_micro_batch: 8}"),
    ] * rounds:
        with row.measuring():
            job = Job(log, [*changes, strategy], workers=workers, servers=0)
            row.values.append(train(job).summary["examples_per_second"])
    staged.at_least(1.5, whole, "one thread")


def measure_heter(table: Table, folder: Path, rounds: int) -> None:
    group = "Heter: small layers, and 5 ms on the way to the accelerator"
    log = generated_log(folder, 40_000)
    changes = [SMALL_LAYERS, "trainer={batch_size: 128, lanes: 1, thread_num: 1}"]
    rows = {most: table.row(group, f"{most} in flight", "examples/s") for most in (1, 4)}
    nodes = [
        ("pserver", [], 0.0),
        ("worker", [], 0.0),
        ("worker", ["MS_WORKER_KIND=accelerator"], 0.005),
    ]
    for most, row in [*rows.items()] * rounds:
        with row.measuring():
            job = Job(log, [*changes, f"strategy={{mode: heter, heter_in_flight: {most}}}"])
            row.values.append(rate_behind(job, nodes))
    rows[4].at_least(2.5, rows[1], "one")


def measure_auto(table: Table, name: str, job: Job, delay: float, rounds: int) -> None:
    """The delay is on the way to the workers, which only the workers take."""
    group = f"`auto`: {name}"
    nodes = [("pserver", [], 0.0), *[("worker", list[str](), delay)] * job.workers]

    def race(strategies: dict[str, str], turns: int) -> dict[str, Row]:
        rows = {title: table.row(group, title, "examples/s") for title in strategies}
        for title, fields in [*strategies.items()] * turns:
            with rows[title].measuring():
                changes = [UNSET, *job.changes, f"strategy={fields}"]
                rows[title].values.append(rate_behind(replace(job, changes=changes), nodes))
        return rows

    # The highest of several medians is partly luck, so the winner runs again.
    heat = race(BY_HAND, rounds)
    best = max(heat, key=lambda title: heat[title].median)
    final = {f"The best again: {best}": BY_HAND[best], "`auto`": "{auto: true}"}
    again, auto = race(final, 2 * rounds + 1).values()
    auto.at_least(0.9, again, "the best")


def measure(table: Table, folder: Path, rounds: int) -> None:
    measure_pipeline(table, folder, rounds)
    measure_heter(table, folder, rounds)
    lanes = "trainer.lanes=2"
    for name, rows, changes, delay in [
        ("large tables and small layers", 800_000, [SMALL_LAYERS], 0),
        ("5 layers of 2,048", 12_288, [LARGE_DENSE, "trainer.batch_size=128"], 0),
        ("DeepFM, with 10 ms between the workers", 50_000, [], 0.01),
    ]:
        job = Job(generated_log(folder, rows), [lanes, *changes])
        measure_auto(table, name, job, delay, rounds)
