"""Clusters that are idle, lopsided or short of bandwidth."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from cluster import ENDLESS, SMALL_LAYERS, Cluster, Job, Outcome
from commands import generated_log, need_own_network, output_of
from table import Table

GROUP = "Strain"
LINK_BYTES_PER_SECOND = 1e9 / 8
NEAR, FAR = "10.77.0.1", "10.77.0.2"


def busiest_share_of_a_core(pids: list[int], seconds: float = 5) -> float:
    def used(pid: int) -> float:
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    time.sleep(1)
    before = list(map(used, pids))
    time.sleep(seconds)
    return max(used(pid) - start for pid, start in zip(pids, before, strict=True)) / seconds


def idle(table: Table, folder: Path) -> None:
    """While a worker is missing, and then while it is stopped in the middle of training."""
    row = table.row(GROUP, "The busiest idle daemon", "% of a core")
    job = Job(generated_log(folder, 50_000), [ENDLESS])
    with row.measuring(), Cluster(job) as cluster:
        cluster.start("pserver")
        cluster.start("worker")
        waiting = busiest_share_of_a_core(cluster.pids())
        cluster.start("worker")
        cluster.await_training()
        os.kill(cluster.pids("pserver")[0], signal.SIGSTOP)
        without_server = busiest_share_of_a_core(cluster.pids())
        for pid in cluster.pids("worker"):
            os.kill(pid, signal.SIGSTOP)
        os.kill(cluster.pids("pserver")[0], signal.SIGCONT)
        without_workers = busiest_share_of_a_core(cluster.pids())
        row.values.append(100 * max(waiting, without_server, without_workers))
    row.at_most(1)


def held_bytes(pids: list[int]) -> int:
    """The daemons' resident memory, and what waits in this network's sockets."""
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    sockets = Path("/proc/net/tcp").read_text().splitlines()[1:]
    queued = sum(int(size, 16) for line in sockets for size in line.split()[4].split(":"))
    return pages * os.sysconf("SC_PAGE_SIZE") + queued


def growth(job: Job, pass_time: Callable[[Cluster], None]) -> float:
    """The most that is held in the last third of half a minute, over that in the first.

    The data is so short that the tables are whole before that."""
    with Cluster(job) as cluster:
        cluster.start_nodes()
        cluster.await_training()
        time.sleep(3)
        held = []
        for _ in range(300):
            pass_time(cluster)
            held.append(held_bytes(cluster.pids()))
    return max(held[200:]) / max(held[:100])


def slow_a_server(cluster: Cluster) -> None:
    for signal_number, seconds in (signal.SIGSTOP, 0.09), (signal.SIGCONT, 0.01):
        os.kill(cluster.pids("pserver")[0], signal_number)
        time.sleep(seconds)


def with_hot_id(log: Path) -> Path:
    """In nine rows of ten, every sparse column has the same value."""
    hot = log.with_name("hot.tsv")
    with log.open() as lines, hot.open("w") as out:
        for number, line in enumerate(lines):
            out.write(
                "\t".join(line.split("\t")[:14] + ["hot"] * 26) + "\n" if number % 10 else line
            )
    return hot


def lopsided(table: Table, folder: Path) -> None:
    log = generated_log(folder, 50_000)
    for name, data, pass_time in (
        ("an id in 90% of the rows", with_hot_id(log), lambda _: time.sleep(0.1)),
        ("a pserver at a tenth of its speed", log, slow_a_server),
    ):
        row = table.row(GROUP, f"Growth of memory and queues, with {name}", "×")
        with row.measuring():
            row.values.append(growth(Job(data, [ENDLESS, SMALL_LAYERS], servers=2), pass_time))
        row.at_most(1.05)


def wire_bytes() -> list[int]:
    """Received and sent at the near end."""
    counts = Path("/proc/net/dev").read_text().partition("wire:")[2].split()
    return [int(counts[0]), int(counts[8])]


def lay_wire(far: int) -> list[str]:
    """Joins this network to that of a process, and returns the way to run a command there."""
    there = ["nsenter", f"--net=/proc/{far}/ns/net"]
    output_of(*"ip link add wire type veth peer name wire netns".split(), far)
    for prefix, address in ([], NEAR), (there, FAR):
        output_of(*prefix, *f"ip address add {address}/24 dev wire".split())
        output_of(*prefix, *["ip", "link", "set", "wire", "up"])
        output_of(*prefix, *"tc qdisc add dev wire root tbf rate 1gbit burst 128k limit 4m".split())
    return there


def slow_link(table: Table, folder: Path) -> dict[str, Outcome]:
    row = table.row(GROUP, "A pserver's link of 1 Gbit/s, while training", "% busy")
    job = Job(generated_log(folder, 50_000), ["trainer.batch_size=64"])
    outcomes = {}
    with row.measuring():
        need_own_network("it needs a wire between two networks")
        holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as far:
            assert far.stdout
            far.stdout.readline()
            there = lay_wire(far.pid)
            with Cluster(job, NEAR) as cluster:
                cluster.start_nodes(servers_under=there)
                outcome = outcomes["1 Gbit/s"] = cluster.finish()
            seconds = outcome.summary["examples"] / outcome.summary["examples_per_second"]
            row.values.append(100 * max(wire_bytes()) / seconds / LINK_BYTES_PER_SECOND)
    row.at_least(85)
    return outcomes


def measure(table: Table, folder: Path) -> dict[str, Outcome]:
    idle(table, folder)
    lopsided(table, folder)
    return slow_link(table, folder)
