"""A month of drifting logs, a thousand tiny passes, and the size of a delta."""

import datetime
import json
import os
import random
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from cluster import SMALL_LAYERS, SYNCHRONOUS, Cluster, Job
from commands import PROGRAMS, output_of
from table import Table

DAYS = 30
BOUNDS = "tables.*={admit_after: 2, max_age: 7}"
USUAL = [*SYNCHRONOUS, SMALL_LAYERS, "trainer.lanes=2", "checkpoint.at_end=true"]
USUAL += ["passes.quiet_seconds=0"]


def name_of(day: int) -> str:
    return str(datetime.date(2024, 1, 1) + datetime.timedelta(day))


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def follow(cluster: Cluster, last: int, on_pass: Callable[[int], None]) -> dict:
    """Calls back once the run has reached each day. Returns the summary after the last."""
    for day in range(last + 1):
        while (status := cluster.status_if_any()).get("pass") is None or (
            status["pass"] < name_of(day) or (day == last and status["state"] != "waiting")
        ):
            time.sleep(0.02)
        on_pass(day)
    return json.loads((cluster.folder / "out/summary.json").read_text())


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def run_month(job: Job, kills: dict[int, str]) -> tuple[dict, list[int], str]:
    """The summary, the pserver's memory on each day, and the last digest."""
    memory = []

    def on_pass(day: int) -> None:
        memory.append(resident_bytes(cluster.pids("pserver")[0]))
        for role in kills.get(day, "").split():
            time.sleep(random.Random(day).random() / 2)
            cluster.replace(role)

    with Cluster(job) as cluster:
        cluster.start_nodes()
        summary = follow(cluster, DAYS - 1, on_pass)
        latest = json.loads((cluster.folder / "out/published/latest/manifest.json").read_text())
    return summary, memory, latest["digest"]


def measure_month(table: Table, folder: Path) -> None:
    group = "30 days of 100,000 rows, in which each id lasts ten days"
    for day in range(DAYS):
        path = folder / f"{name_of(day)}.tsv"
        output_of(PROGRAMS / "worker", "generate", path, "--rows=100000", f"--day={day}")
    pattern = folder / "%Y-%m-%d.tsv"
    runs = {
        "Keeping all": run_month(Job(pattern, USUAL), {}),
        "Bounded": run_month(Job(pattern, [*USUAL, BOUNDS]), {}),
    }
    rows = {}
    for title, (summary, memory, _) in runs.items():
        row = rows[title] = table.row(group, f"{title}: the pserver on day 30", "MB")
        row.values.append(memory[-1] / 1e6)
        row.aucs.append(statistics.mean(each["auc"] for each in summary["passes"][1:]))
        row.remark = f"{memory[-1] / memory[19]:.2f}× day 20"
    bounded, lost = rows["Bounded"], rows["Keeping all"].auc - rows["Bounded"].auc
    _, memory, digest = runs["Bounded"]
    bounded.targets.append((f"{bounded.remark}, ≤ 1.1", memory[-1] <= 1.1 * memory[19]))
    bounded.targets.append((f"{lost:.4f} of next-day AUC lost, ≤ 0.002", lost <= 0.002))
    kills = {3: "worker", 8: "pserver", 14: "ms-sched", 21: "ms-sched pserver worker worker"}
    killed = run_month(Job(pattern, [*USUAL, BOUNDS]), kills)[2]
    bounded.targets.append(("the same digest with kills on four days", killed == digest))


def measure_tiny_passes(table: Table, folder: Path) -> None:
    group = "1,000 passes of 20 rows, against the first 200"
    (days := folder / "tiny").mkdir()
    job = Job(days / "%Y-%m-%d.tsv", [*USUAL, BOUNDS, "model.hidden=[4]"])
    titles = (
        "The journal",
        "All but the logs",
        "The logs and curves",
        "Open descriptors",
        "A restart",
    )
    units = "kB", "kB", "kB", "", "s"
    figures = []
    with Cluster(job) as cluster:
        cluster.start_nodes()
        out = cluster.folder / "out"
        for first, end in (0, 200), (200, 1000):
            for day in range(first, end):
                draft = days / "draft"
                output_of(
                    PROGRAMS / "worker",
                    "generate",
                    draft,
                    "--rows=20",
                    "--vocabulary=1000",
                    f"--day={day}",
                )
                draft.rename(days / f"{name_of(day)}.tsv")
            follow(cluster, end - 1, lambda _: None)
            descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in cluster.pids())
            logs = size_of(out / "logs") + size_of(out / "tensorboard")
            sizes = (out / "journal.json").stat().st_size, size_of(out) - logs, logs
            began = time.monotonic()
            for role in "ms-sched", "pserver", "worker", "worker":
                cluster.replace(role)
            while cluster.status_if_any().get("state") != "waiting":
                time.sleep(0.01)
            figures.append([*(size / 1e3 for size in sizes), descriptors, time.monotonic() - began])
    for title, unit, early, late in zip(titles, units, *figures, strict=True):
        row = table.row(group, title, unit)
        row.values.append(late)
        if title == "The logs and curves":
            row.remark = f"{late / early:.2f}×; they rotate"
        else:
            row.targets.append((f"{late / early:.2f}×, ≤ 1.5", late <= 1.5 * early))


def measure_delta(table: Table, folder: Path) -> None:
    group = "A delta, with 1% of 2.5 million rows touched"
    (days := folder / "two").mkdir()
    for day, count in enumerate([2_600_000, 26_000]):
        command = f"seq {count} | paste {'- ' * 26}>{name_of(day)}.tsv"
        subprocess.run(command, shell=True, cwd=days, check=True)
    data = "data={columns: [label, C1..C25], sparse: [C1..C25], dense: [], label: {at_least: 1e4}}"
    changes = [*USUAL, data, "model.hidden=[400, 400, 400]", "passes.last=latest"]
    out = folder / "delta"
    output_of(
        PROGRAMS / "worker", *Job(days / "%Y-%m-%d.tsv", changes).arguments(), f"--output={out}"
    )
    for title, pattern in ("A checkpoint", "checkpoints/*"), ("A published model", "published/2*"):
        base, delta = map(size_of, sorted(out.glob(pattern)))
        row = table.row(group, title, "% of its base")
        row.values.append(100 * delta / base)
        row.at_most(3)
    shutil.rmtree(out)


def measure(table: Table, folder: Path) -> None:
    measure_month(table, folder)
    measure_tiny_passes(table, folder)
    measure_delta(table, folder)
