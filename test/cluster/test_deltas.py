"""Checkpoints that hold only what has changed."""

import json
import shutil

import pytest
from days import drifting
from harness import sets, until

TABLES = {"user": {"max_age": 1}, "item": {"admit_after": 2, "min_score": 0.2}}


def manifests(host):
    paths = sorted(host.folder.glob("out/checkpoints/*/manifest.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


def write_job(host, **checkpoint):
    """Each epoch is two periods, and ends in a checkpoint."""
    job = host.write_job(
        tables=TABLES,
        checkpoint={"full_every": 3, "keep_last": 1} | checkpoint,
        trainer={"shuffle": False, "shrink_every": 6},
        model={"hidden": [8]},
    )
    host.write_rows("train.csv", drifting(0, 384) + drifting(3, 384))
    return job


def go_to(host, job, epochs, servers):
    arguments = job, *sets(f"trainer.epochs={epochs}"), "--output=out", f"--servers={servers}"
    return host.start("ms-sched", "launch", *arguments).ends()


def test_a_chain_restores_on_any_cluster_and_keeps_its_base(host):
    job = write_job(host)
    for epochs, servers, depth in (1, 1, 0), (2, 3, 1), (3, 2, 2), (4, 1, 0):
        go_to(host, job, epochs, servers)
        kept = manifests(host)
        assert [(each["base"] or {"depth": 0})["depth"] for each in kept.values()] == [
            *range(depth + 1)
        ]
    calm = host.train(job, *sets("trainer.epochs=4", "checkpoint.full_every=1"))
    assert host.summary()["model_digest"] == calm["model_digest"]


def test_a_link_that_cannot_be_read_costs_no_base(host):
    job = write_job(host, full_every=9, keep_last=1)
    worker = host.start(
        "worker", job, *sets("trainer.epochs=9999", "checkpoint.every_steps=1200"), "--output=out"
    )
    until(lambda: len(list(host.folder.glob("out/checkpoints/step-*"))) > 1, "a delta")
    base, link, *_ = sorted(host.folder.glob("out/checkpoints/step-*"))
    (link / "manifest.json").write_text("{")
    worker.says("which cannot be read")
    worker.popen.kill()
    assert base.exists()


def test_two_whole_ones_stay(host):
    job = write_job(host, keep_last=2)
    for epochs in range(1, 7):
        go_to(host, job, epochs, 1)
    assert [each["base"] is None for each in manifests(host).values()] == [True, True, False, False]


@pytest.mark.parametrize("harm", ["missing", "replaced"])
def test_a_gap_in_a_chain_is_named(host, harm):
    job = write_job(host)
    for epochs in 1, 2, 3:
        go_to(host, job, epochs, 1)
    first, middle, _ = (host.folder / "out/checkpoints" / name for name in manifests(host))
    shutil.rmtree(middle)
    if harm == "replaced":
        other = host.train(job, *sets("trainer.epochs=2", "trainer.seed=1"))["model"].parent
        shutil.copytree(other / "checkpoints" / middle.name, middle)
    found = host.start("ms-sched", "inspect", "out").ends(2).out
    assert f"is a delta to {middle.name}, which" in found and harm in found
    if harm == "missing":
        log = go_to(host, job, 4, 1).log
        assert "has a gap in its chain" in log and f"resuming from checkpoint {first.name}" in log


def test_a_delta_is_as_small_as_the_change(host):
    job = host.write_job(
        model={"preset": "fm"},
        checkpoint={"full_every": 2, "every_steps": 100},
        trainer={"epochs": 1, "shuffle": False, "batch_size": 50},
    )
    rows = [[n % 2, 1, f"u{n}", "i"] for n in range(20_000)]
    host.write_rows("train.csv", rows + rows[::100])
    host.run("worker", job, "--output=out")
    base, delta = (sum(p["bytes"] for p in each["parts"]) for each in manifests(host).values())
    assert delta < 0.015 * base
