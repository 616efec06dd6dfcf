"""Rows that are admitted, expire, are stored in 16 bits, and go to disk."""

import json
from collections import Counter

import numpy as np
import pytest
from days import drifting, id_of, rows_of
from endless import Endless
from harness import sets
from nets import weights_of
from spaces import with_mounts

PERIOD = 384  # Rows, in 6 steps.
BOUNDED = {
    "user": {"admit_after": 3, "max_age": 1, "precision": "bf16"},
    "item": {"admit_probability": 0.4, "max_rows": 256, "precision": "fp16"},
}


def write_periods(host, tables, **sections):
    """Four periods of drifting rows, in order. Returns the job and each one's rows."""
    trainer = {"epochs": 1, "shuffle": False, "shrink_every": 6} | sections.pop("trainer", {})
    job = host.write_job(tables=tables, trainer=trainer, model={"hidden": [8]}, **sections)
    periods = [drifting(number, PERIOD) for number in range(4)]
    host.write_rows("train.csv", sum(periods, []))
    return job, periods


def ids_in(result, table):
    return set(rows_of(result["model"], table, f"embedding.{table}"))


def test_an_id_gets_its_row_with_its_nth_sighting(host):
    job, periods = write_periods(host, {"item": {"admit_after": 4}})
    result = host.train(job)
    seen = Counter(row[3] for row in sum(periods, []))
    assert ids_in(result, "item") == {id_of(key) for key, count in seen.items() if count >= 4}
    assert ids_in(result, "user") == {id_of(row[2]) for row in sum(periods, [])}


def test_an_id_is_admitted_by_chance_each_time_that_it_is_seen(host):
    job = host.write_job(tables={"*": {"admit_probability": 0.2}}, trainer={"epochs": 1})
    host.write_rows("train.csv", [[n % 2, 1, f"u{n}", f"i{n // 3}"] for n in range(6000)])
    result = host.train(job)
    assert len(ids_in(result, "user")) == pytest.approx(6000 * 0.2, rel=0.1)
    assert len(ids_in(result, "item")) == pytest.approx(2000 * (1 - 0.8**3), rel=0.1)


def scores_of(periods, decay, least=0.0, weights=(0.1, 1)):
    scores = Counter()
    for rows in periods:
        for label, _, _, item in rows:
            scores[item] += weights[label]
        scores = Counter({k: v * decay for k, v in scores.items() if v * decay >= least})
    return scores


def test_rows_expire_by_age_and_by_score(host):
    by_score = {"min_score": 0.333, "decay": 0.5, "show_weight": 0.2, "click_weight": 2}
    job, periods = write_periods(host, {"user": {"max_age": 2}, "item": by_score})
    result = host.train(job)
    assert ids_in(result, "user") == {id_of(row[2]) for row in sum(periods[2:], [])}
    assert ids_in(result, "item") == set(map(id_of, scores_of(periods, 0.5, 0.333, (0.2, 2))))
    user = result["tables"][0]
    assert user["evictions"] == user["admissions"] - user["rows"] > 0


def test_a_cap_keeps_the_best_rows(host):
    job = host.write_job(tables={"user": {"max_rows": 2048}}, trainer={"epochs": 1})
    host.write_rows("train.csv", [[int(n < 400), 1, f"u{n}", "i"] for n in range(6000)])
    kept = ids_in(host.train(job), "user")
    assert 2000 < len(kept) <= 2048
    assert kept >= {id_of(f"u{n}") for n in range(400)}


@pytest.mark.parametrize("mode", ["ps", "collective"])
def test_the_cluster_does_not_change_which_rows_there_are(host, mode):
    job, _ = write_periods(host, BOUNDED, strategy={"mode": mode})
    alone = host.train(job, *sets("trainer.thread_num=3"))
    spread = host.train(job, *sets("cluster.replication_factor=2"), workers=3, servers=2)
    assert spread["model_digest"] == alone["model_digest"]
    assert spread["tables"][1]["evictions"] == alone["tables"][1]["evictions"] > 0


@pytest.mark.parametrize(
    ("strategy", "cluster"),
    [
        ({"sync": False, "max_merge_var_num": 3, "send_queue_size": 4}, {}),
        ({"mode": "heter"}, {"accelerators": 1}),
        ({"mode": "pipeline", "pipeline_micro_batch": 2}, {}),
    ],
)
def test_sightings_travel_in_every_mode(host, strategy, cluster):
    job, periods = write_periods(host, {"item": {"admit_after": 4}}, strategy=strategy)
    seen = Counter(row[3] for row in sum(periods, []))
    result = host.train(job, workers=2, **cluster)
    assert ids_in(result, "item") == {id_of(key) for key, count in seen.items() if count >= 4}


@pytest.mark.unsanitized
def test_a_lone_gpu_leaves_such_tables_to_its_host(host):
    job, _ = write_periods(host, BOUNDED)
    expected = ids_in(host.train(job), "user")
    host.use_stand_in()
    result = host.train(job)
    assert result["device"] == "cuda"
    assert ids_in(result, "user") == expected


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_narrow_rows_learn_from_steps_smaller_than_their_last_bit(host, precision):
    slow = {"initializer": {"type": "constant", "scale": 1}, "kind": "sparse"}
    job = host.write_job(
        model={"preset": "lr"}, optimizer={"type": "sgd", "learning_rate": 0.002}, parameters=[slow]
    )
    wide = host.train(job)
    narrow = host.train(job, *sets(f"tables.*.precision={precision}"))
    ours, theirs = (weights_of(each)["linear.user"] for each in (narrow, wide))
    if precision == "fp16":
        assert (ours.astype(np.float16) == ours).all()
    else:
        assert (ours.view(np.uint32) & 0xFFFF == 0).all()
    assert (1 - ours).mean() == pytest.approx((1 - theirs).mean(), rel=0.4)
    assert narrow["tables"][0]["bytes"] <= wide["tables"][0]["bytes"]


@pytest.mark.concurrent
def test_a_crash_does_not_change_them(host):
    run = Endless(
        host,
        "sync",
        "cluster.replication_factor=2",
        servers=3,
        strategy={"elastic": True},
        tables=BOUNDED,
        checkpoint={"every_steps": 7, "full_every": 4},
        trainer={"shrink_every": 2},
    )
    run.kill("pserver-0")
    run.advance()
    run.kill("worker-1")
    run.check()


def write_wide_job(host, ids, **sections):
    """Its table has 3 kB for each of so many ids."""
    job = host.write_job(
        model={"preset": "dnn", "embedding_dim": 256, "hidden": [4]},
        trainer={"epochs": 2, "batch_size": 64},
        **sections,
    )
    host.write_rows("train.csv", [[n % 2, 1, f"u{n}", f"i{n % 9}"] for n in range(ids)])
    return job


SPILLING = sets("cluster={memory_limit: 70MB, spill_dir: spill}")


@pytest.mark.unsanitized
def test_rows_on_disk_give_the_same_bits_through_a_move_and_a_checkpoint(host):
    job = write_wide_job(host, 30_000, strategy={"elastic": True})
    expected = host.train(job, *sets("trainer.epochs=3"))["model_digest"]
    daemons = host.cluster(job, *SPILLING, *sets("trainer.epochs=2"), workers=1, servers=1)
    host.await_status(lambda status: status["tables"] and status["tables"][0]["spilled_rows"])
    assert daemons["pserver-0"].peak_bytes() < 70e6
    host.daemon("pserver")
    daemons["scheduler"].ends(0, "shards are being copied")
    assert host.summary()["counters"]["pserver-0"]["rows_read_ahead"] > 0
    more = host.cluster(job, *SPILLING, *sets("trainer.epochs=3"), workers=1, servers=1)
    for daemon in more.values():
        daemon.ends()
    assert host.summary()["model_digest"] == expected
    assert host.summary()["tables"][0]["spilled_rows"] > 15_000


@pytest.mark.unsanitized
def test_memory_that_runs_out_stops_the_job_with_a_checkpoint_and_a_name(host):
    job = write_wide_job(host, 60_000)
    arguments = "launch", job, "--output=out", "--set=cluster.memory_limit=70MB"
    log = host.start("ms-sched", *arguments).ends(2, "the table 'user' has grown most").log
    assert "set cluster.spill_dir" in log and "the same command resumes from step" in log


@pytest.mark.unsanitized
def test_a_full_spill_disk_loses_nothing(host):
    job = write_wide_job(host, 40_000)
    (host.folder / "spill").mkdir()
    small = with_mounts((None, host.folder / "spill"))
    small[-2] = small[-2].replace("-t tmpfs", "-t tmpfs -o size=24m")
    arguments = "launch", job, "--output=out", *SPILLING
    log = host.start("ms-sched", *arguments, within=small).ends(2, "is full").log
    assert "the table 'user'" in log and "the same command resumes from step" in log
    tight = sets("cluster={memory_limit: 60MB, spill_dir: null}")
    host.start("ms-sched", *arguments, *tight).ends(2, "the table 'user' does not fit")
    host.start("ms-sched", *arguments).ends(0, "resuming from")
    assert host.summary()["model_digest"] == host.train(job)["model_digest"]
    assert not list((host.folder / "spill").iterdir())


def test_status_shows_each_table(host):
    run = Endless(host, workers=1, tables={"user": {"admit_after": 2}})
    status = run.status_once(lambda s: [t["rows"] for t in s["tables"]] == [50, 30], "all rows")
    user = status["tables"][0]
    assert (user["name"], user["admissions"], user["evictions"]) == ("user", 50, 0)
    assert user["bytes"] >= 50 * 17 * 12 and 0 < user["hit_rate"] < 1
    text = host.start("ms-sched", "status", variables=host.variables).ends().out
    assert "HIT RATE" in text and "\nuser " in text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("tables.usr.max_age=3", "did you mean 'user'"),
        ("tables.max_age=3", "expected tables and their keys"),
        ("tables.user={admit_after: 2, admit_probability: 0.5}", "by count or by chance"),
        ("tables.user.decay=0.5", "only with `min_score` or `max_rows`"),
        ("trainer.shrink_every=5", "no table has"),
        ("cluster.memory_limit=8", "with its unit"),
        ("cluster.memory_limit=8 gigs", "such as 8GB"),
        ("cluster.spill_dir=train.csv/spill", "cluster.spill_dir"),
    ],
)
def test_a_wrong_key_is_named(host, change, words):
    host.start("worker", host.write_job(), *sets(change), "--output=out").ends(2, words)


def test_sizes_may_be_spelled_in_many_ways(host):
    job = host.write_job()
    for text, count in {"2GB": 2e9, "1.5 GiB": 1.5 * 2**30, "512m": 2**29, "1e9": 1e9}.items():
        plan = host.run("ms-sched", "check", job, "--no-data", f"--set=cluster.memory_limit={text}")
        assert f"memory_limit: {json.dumps(int(count))}" in plan
