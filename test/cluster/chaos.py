"""Runs a job again and again while its daemons are killed, frozen and cut off.

Every run must end, with a ledger that balances. A synchronous one must have the undisturbed digest,
and an asynchronous one its AUC. Each run has a seed, which sets its cluster and its faults.
"""

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import yaml
from harness import PATIENCE, ROLES, ROOT, Host, Process, sets
from spaces import Space, wired_spaces

MODES = {
    "sync": {"mode": "ps", "sync": True},
    "async": {"mode": "ps", "async": True},
    "collective": {"mode": "collective"},
    "lamb": {"mode": "ps", "sync": True, "lamb": True},
    "geo": {"async": True, "async_k_step": 8, "max_staleness": 16},
    "half": {"mode": "ps", "async": True, "use_thread_barrier": True},
    "merging": {"mode": "ps", "async": True, "max_merge_var_num": 3, "max_staleness": 4},
    "pipeline": {"mode": "pipeline", "pipeline_cuts": ["hidden1"]},
    "heter": {"mode": "heter", "sync": True},
}
MOST_DAEMONS = 8
ROWS = 40_000
AUC_MARGIN = 0.003
# What the scheduler's log says when a fault has found one of the narrow moments.
MOMENTS = {
    "saves broken off": "could not be saved",
    "returns to a checkpoint or the start": "the whole job returns",
    "copies of shards begun": "shards are being copied",
    "copies of shards finished": "copies of shards are whole",
    "recoveries": "recovered at",
    "nodes that came back": "is back",
    "three failures at one step": "has failed 3 times",
}


def write_job(host, mode):
    for name, seed in ("train.tsv", 1), ("test.tsv", 2):
        host.run("worker", "generate", name, f"--rows={ROWS}", f"--seed={seed}", "--vocabulary=100")
    job = yaml.safe_load((ROOT / "configs/criteo.yaml").read_text())
    job["strategy"] = MODES[mode]
    job["data"] |= {"train": "train.tsv", "eval": "test.tsv"}
    job["model"] |= {"embedding_dim": 4, "hidden": [16]}
    job["trainer"] = {"lanes": 4, "batch_size": 32, "epochs": 2}
    if mode == "pipeline":
        job["model"]["preset"] = "dnn"  # With no skip connection, stages keep even the bits.
    if mode == "half":
        job["trainer"]["thread_num"] = 2
    job["cluster"] = {"node_timeout": 1.5}
    (host.folder / "job.yaml").write_text(yaml.safe_dump(job))
    return host.folder / "job.yaml"


@dataclass
class Slot:
    program: str
    space: Space | None
    kind: str = "cpu"
    process: Process | None = None


class Run:
    """Supervises one cluster: whatever ends is started again, with no identity."""

    def __init__(self, host, job, mode, spaces, seed):
        self.host, self.spaces, self.luck = host, spaces, random.Random(seed)
        self.faults = Counter()
        self.later = []  # When to undo a fault, and how.
        luck = self.luck
        workers, servers = luck.randint(2, 3), luck.randint(0 if mode == "collective" else 1, 3)
        if mode == "pipeline":
            workers = 2 * (workers - 1)
        self.arguments = [job, "--output", "out"] + sets(
            f"strategy.elastic={luck.random() < 0.5 and mode != 'pipeline'}",
            f"cluster.replication_factor={luck.randint(1, 2)}",
            f"checkpoint.every_steps={luck.choice([5, 20, 100])}",
        )
        host.size(workers, servers)
        if spaces:
            host.variables |= {"MS_SCHED_HOST": spaces[0].address, "MS_CLUSTER_TOKEN": "chaos"}
        self.slots = []
        for program in ["ms-sched"] + ["worker"] * workers + ["pserver"] * servers:
            self.add(program, "accelerator" if mode == "heter" and len(self.slots) == 1 else "cpu")

    def add(self, program, kind):
        self.slots.append(Slot(program, self.spaces and self.spaces[len(self.slots)], kind))

    def tend(self, slot):
        """Whether the job has finished."""
        status = slot.process.popen.poll() if slot.process else -signal.SIGKILL
        if status == 0:
            return slot.program == "ms-sched"
        if status is None:
            return False
        if status != -signal.SIGKILL:
            log = slot.process.log
            assert status == 1 and ("failed 3 times" in log or "an earlier job" in log), log
        slot.process = self.host.start(
            slot.program,
            *(self.arguments if slot.program == "ms-sched" else []),
            variables={
                "MS_ROLE": ROLES[slot.program],
                "MS_WORKER_KIND": slot.kind,
                **self.host.variables,
            },
            preexec_fn=slot.space and slot.space.enter,
        )
        return False

    def strike(self):
        slot = self.luck.choice(self.slots)
        popen, space = slot.process.popen, slot.space
        kind = self.luck.choice(["kill"] * 3 + ["freeze", "cut" if space else "kill", "join"])
        end = time.monotonic() + self.luck.uniform(0.1, 2)
        if kind == "kill":
            popen.kill()
        elif kind == "freeze":
            popen.send_signal(signal.SIGSTOP)
            self.later.append((end, lambda: popen.send_signal(signal.SIGCONT)))
        elif kind == "cut":
            space.plug(False)
            self.later.append((end, lambda: space.plug(True)))
        elif slot.program != "ms-sched" and len(self.slots) < MOST_DAEMONS:
            self.add(slot.program, slot.kind)
        else:
            return
        self.faults[f"{kind} {slot.program}"] += 1

    def is_training(self):
        log = self.slots[0].process.log.splitlines()
        return bool(log) and any(words in log[-1] for words in ("data:", " at step", "saved"))

    def to_the_end(self):
        """Most faults wait for training to go on. The others follow the last one at once."""
        deadline = time.monotonic() + PATIENCE
        left, strike_at = self.luck.randint(3, 7), None
        try:
            while not any([self.tend(slot) for slot in self.slots]):
                now = time.monotonic()
                assert now < deadline, "the job hangs"
                for entry in [entry for entry in self.later if entry[0] < now]:
                    self.later.remove(entry)
                    entry[1]()
                if left and strike_at is None and self.is_training():
                    strike_at = now + self.luck.uniform(0, 0.3)
                elif left and strike_at is not None and now > strike_at:
                    self.strike()
                    left -= 1
                    soon = now + self.luck.choice([0, self.luck.uniform(0, 0.05)])
                    strike_at = soon if self.luck.random() < 0.4 else None
                time.sleep(0.005)
        finally:
            for _, undo in self.later:
                undo()


def run_once(programs, folder, job, mode, expected, spaces, seed):
    """Returns what happened, counted."""
    folder.mkdir()
    with Host(programs, folder) as host:
        run = Run(host, job, mode, spaces, seed)
        run.to_the_end()
        summary = host.summary()
        assert (summary["status"], summary["examples"]) == ("finished", expected["examples"])
        assert "each row once in 2 whole epochs" in host.run("ms-sched", "inspect", "out/model")
        host.run("ms-sched", "inspect", "out")
        if MODES[mode].get("async"):
            auc, usual = summary["eval"]["auc"], expected["eval"]["auc"]
            assert abs(auc - usual) < AUC_MARGIN, f"AUC {auc:.4f}, and {usual:.4f} undisturbed"
        else:
            assert (summary["model_digest"], summary["eval"]) == (
                expected["model_digest"],
                expected["eval"],
            )
    log = (folder / "out/logs/scheduler.log").read_text()
    return run.faults + Counter({name: log.count(words) for name, words in MOMENTS.items()})


def undisturbed(host, job, mode):
    """Asynchronous runs differ by about the margin with no fault, so the median of five counts."""
    runs = [
        host.train(job, accelerators=int(mode == "heter"), workers=2)
        for _ in range(5 if MODES[mode].get("async") else 1)
    ]
    return sorted(runs, key=lambda run: run["eval"]["auc"])[len(runs) // 2]


def run_many(host, mode, seeds):
    job = write_job(host, mode)
    expected = undisturbed(host, job, mode)
    counts = Counter()
    with wired_spaces(MOST_DAEMONS) as spaces:
        if not spaces:
            print("no links are cut: network namespaces need root and iproute2")
        for seed in seeds:
            print(f"seed {seed}", flush=True)
            counts += run_once(
                host.programs, host.folder / f"seed-{seed}", job, mode, expected, spaces, seed
            )
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, default="sync")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--programs", type=Path, default=ROOT / "build/bin")
    given = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="flotilla-chaos-"))
    print(f"the runs and their logs are kept in {folder}")
    with Host(given.programs.resolve(), folder) as host:
        counts = run_many(host, given.mode, range(given.first_seed, given.first_seed + given.runs))
    print(f"all {given.runs} runs ended as they should")
    for name, count in sorted(counts.items()):
        print(f"{count:6}  {name}")


if __name__ == "__main__":
    sys.exit(main())
