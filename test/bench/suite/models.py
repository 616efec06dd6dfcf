"""The dense strategies against the plain job, and three presets against PyTorch."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cluster import SYNCHRONOUS, Job, train
from commands import JOB, PROGRAMS, ROOT, CannotRun, generated_log, output_of, peer
from table import Row, Table
from training import TEST_ROWS, arrays, fastest

STRATEGIES, PRESETS = "Dense strategies", "Presets"
CONFIGS = ROOT / "configs"
IMAGES = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")
COLLECTIVE = (*SYNCHRONOUS, "strategy.mode=collective")
DGC = "strategy.dgc=true"
MOST_ROWS = 500_000
Turns = list[tuple[Row, Callable[[Row], None]]]


def rate_of(job: Job, row: Row) -> None:
    if not job.log.exists():
        raise CannotRun(f"{job.log} is not here")
    summary = train(job).summary
    row.values.append(summary["examples_per_second"])
    row.aucs += [summary["eval"]["auc"]] if summary["eval"]["auc"] else []


def peer_rate(folder: Path, logs: tuple[Path, Path], arguments: list[str], row: Row) -> None:
    report = peer("torch", "torch_presets.py", *arguments, arrays(folder, *logs))
    row.version = report["version"]
    row.values.append(report["examples_per_second"])


def model_of(preset: str) -> str:
    return "model=" + (CONFIGS / f"{preset}.yaml").read_text().partition("\nmodel: ")[2].strip()


def counter(job: Job, name: str) -> float:
    counters: dict[str, dict[str, Any]] = train(job).summary["counters"]
    return max(own.get(name, 0) for own in counters.values())


def measure_savings(table: Table, folder: Path) -> None:
    log = generated_log(folder, 20_000)
    memory = table.row(STRATEGIES, "Activations of 24 layers of 400, with `recompute`", "× plain")
    with memory.measuring():
        deep = Job(log, [*COLLECTIVE, f"model.hidden={json.dumps([400] * 24)}"], servers=0)
        again = replace(deep, changes=[*deep.changes, "strategy.recompute=true"])
        memory.values.append(counter(again, "activation_bytes") / counter(deep, "activation_bytes"))
    memory.at_most(0.5)

    traffic = table.row(STRATEGIES, "Bytes of DeepFM's large tensors, over those with `dgc`", "×")
    with traffic.measuring():
        # With one pair for each large tensor, what is left is the small ones and the broadcast.
        plain, sparse, rest = (
            counter(
                Job(log, [*COLLECTIVE, "optimizer.type=momentum", *own]), "communicator_0_bytes"
            )
            for own in ([], [DGC], [DGC, "strategy.dgc_sparsity=0.999999"])
        )
        traffic.values.append((plain - rest) / (sparse - rest))
    traffic.at_least(100)


def measure_amp_auc(table: Table, logs: tuple[Path, Path]) -> None:
    """Synchronous, since two asynchronous runs differ by more than the target."""
    gap = table.row(STRATEGIES, "AUC of DeepFM with `amp`, from that in fp32", "apart")
    with gap.measuring():
        plain, mixed = (
            train(Job(logs[0], [f"data.eval={logs[1]}", *SYNCHRONOUS, *own])).summary["eval"]["auc"]
            for own in ([], ["strategy.amp=true"])
        )
        gap.values.append(abs(mixed - plain))
    gap.at_most(0.002)


def measure(table: Table, folder: Path, rows: int, rounds: int) -> None:
    logs = generated_log(folder, min(rows, MOST_ROWS)), generated_log(folder, TEST_ROWS, seed=2)
    turns: Turns = []

    def enter(group: str, name: str, turn: Callable[[Row], None]) -> Row:
        turns.append((row := table.row(group, name, "examples/s"), turn))
        return row

    def clicks(*changes: str) -> Callable[[Row], None]:
        return partial(rate_of, Job(logs[0], [f"data.eval={logs[1]}", *changes]))

    plain = enter(STRATEGIES, "DeepFM in fp32", clicks())
    mixed = enter(STRATEGIES, "DeepFM with `amp`", clicks("strategy.amp=true"))
    if IMAGES.exists():
        (folder / IMAGES.name).symlink_to(IMAGES)
        labels = IMAGES.name.replace("images-idx3", "labels-idx1")
        (folder / labels).symlink_to(IMAGES.with_name(labels))
    images = Job(
        folder / IMAGES.name,
        ["trainer.epochs=1", "data.eval=null"],
        servers=0,
        file=CONFIGS / "resnet.yaml",
    )
    contests = []
    for name, preset in ("DLRM", "dlrm"), ("DCN-v2", "dcn_v2"), ("ResNet", "resnet"):
        turn = partial(rate_of, images) if preset == "resnet" else clicks(model_of(preset))
        ours = enter(PRESETS, f"{name}, Flotilla", turn)
        theirs = [
            enter(
                PRESETS,
                f"{name}, PyTorch {{version}}, {kind}",
                partial(peer_rate, folder, logs, [preset, *flags]),
            )
            for kind, flags in (("eager", []), ("compiled", ["--compile"]))
        ]
        contests.append((ours, theirs))
    for row, turn in turns * rounds:
        if not row.why_not:
            with row.measuring():
                turn(row)

    if "will not be faster" in output_of(
        PROGRAMS / "ms-sched", "check", JOB, "--set=strategy.amp=true"
    ):
        mixed.beside(plain, "fp32, on a CPU without bf16")
    else:
        mixed.at_least(1.3, plain, "fp32")
    measure_amp_auc(table, logs)
    for ours, theirs in contests:
        ours.at_least(1, fastest(theirs), "PyTorch")
    measure_savings(table, folder)
