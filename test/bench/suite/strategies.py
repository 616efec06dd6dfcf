"""The time that each mode of the parameter server takes to a good model, over a slow link."""

import time
from pathlib import Path
from typing import Any

from cluster import Cluster, Job
from commands import ROOT, CannotRun
from relay import relay
from table import Table

GROUP = "Time to AUC 0.92 on Adult, with 20 ms each way to the pserver"
JOB = ROOT.parent / "shared/jobs/adult.yaml"
ROWS = ROOT.parent / "shared/data/adult/adult.data"
FAR, DELAY, GOOD = "127.0.0.2", 0.02, 0.92
EPOCHS = [0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12]
MODES = {
    "Synchronous": "{}",
    "Asynchronous": "{sync: false}",
    "Half-asynchronous": "{sync: false, use_thread_barrier: true}",
    "Geo, 8 batches a window": "{sync: false, async_k_step: 8}",
    "Geo, 32 batches a window": "{sync: false, async_k_step: 32}",
}


def train(folder: Path, strategy: str, epochs: float, seed: int) -> dict[str, Any]:
    """Epochs are written out as one file, so that there can be part of one."""
    rows = ROWS.read_text().strip().splitlines()
    log = folder / "adult.data"
    log.write_text("\n".join((rows * int(epochs + 1))[: int(epochs * len(rows))]))
    changes = [f"strategy={strategy}", f"trainer={{epochs: 1, thread_num: 2, seed: {seed}}}"]
    with Cluster(Job(log, changes, file=JOB)) as cluster:
        cluster.start("pserver", under=["env", f"MS_ADVERTISE_HOST={FAR}"])
        while (
            b"joined the scheduler" not in (cluster.folder / "log").read_bytes() and cluster.pids()
        ):
            time.sleep(0.01)
        while not (address := cluster.status()["nodes"][0]["address"]):
            time.sleep(0.01)
        with relay(FAR, int(address.rpartition(":")[2]), DELAY):
            for _ in range(cluster.job.workers):
                cluster.start("worker")
            return cluster.finish().summary


def measure(table: Table, folder: Path, rounds: int) -> None:
    rows = {
        name: (table.row(GROUP, name, "s"), table.row(GROUP, f"{name}: its data", "epochs"))
        for name in MODES
    }
    for seed in range(rounds):
        for name, (seconds, needed) in rows.items():
            with seconds.measuring():
                if not ROWS.exists():
                    raise CannotRun(f"{ROWS} is not here")
                for epochs in EPOCHS:
                    summary = train(folder, MODES[name], epochs, seed)
                    if summary["eval"]["auc"] >= GOOD:
                        break
                else:
                    raise CannotRun(f"{epochs} epochs did not reach it")
                seconds.values.append(summary["examples"] / summary["examples_per_second"])
                seconds.aucs.append(summary["eval"]["auc"])
                needed.values.append(epochs)
