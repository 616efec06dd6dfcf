"""Two stages on two cores against one worker with one thread."""

from pathlib import Path

from cluster import Job, train
from commands import generated_log
from table import Table

GROUP = "Pipeline"
ROWS = 60_000
DEEP = [
    "model={preset: dnn, hidden: [1024, 1024, 1024, 1024, 1024, 1024, 1024, 1024]}",
    "trainer={batch_size: 2048, lanes: 1, thread_num: 1}",
]


def measure(table: Table, folder: Path, rounds: int) -> None:
    log = generated_log(folder, ROWS)
    whole = table.row(GROUP, "8 layers of 1,024 on one thread", "examples/s")
    staged = table.row(GROUP, "The same in 2 stages, with 8 micro-batches", "examples/s")
    for row, workers, strategy in [
        (whole, 1, "strategy.mode=collective"),
        (staged, 2, "strategy={mode: pipeline, pipeline_micro_batch: 8}"),
    ] * rounds:
        with row.measuring():
            job = Job(log, [*DEEP, strategy], workers=workers, servers=0)
            row.values.append(train(job).summary["examples_per_second"])
    staged.at_least(1.5, whole, "one thread")
