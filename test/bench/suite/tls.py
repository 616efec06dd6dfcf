"""What TLS costs in the rate of training."""

from dataclasses import replace
from pathlib import Path

from cluster import SMALL_LAYERS, SYNCHRONOUS, Job, train
from commands import ROOT, generated_log, output_of
from table import Table

GROUP = "The rate with TLS over that without"


def measure(table: Table, folder: Path, rounds: int) -> None:
    output_of(ROOT / "deploy/make-certs", folder, "host")
    files = {"CA": "ca.crt", "CERT": "host.crt", "KEY": "host.key"}
    variables = [(f"MS_TLS_{kind}_FILE", str(folder / name)) for kind, name in files.items()]
    log = generated_log(folder, 400_000)
    jobs = {
        "The benchmark's job": Job(log),
        "With small layers": Job(log, [SMALL_LAYERS]),
        "Synchronous": Job(log, SYNCHRONOUS),
    }
    for name, job in jobs.items():
        row = table.row(GROUP, name, "×")
        for _ in range(rounds):
            with row.measuring():
                plain, protected = (
                    train(each).summary["examples_per_second"]
                    for each in (job, replace(job, variables=variables))
                )
                row.values.append(protected / plain)
