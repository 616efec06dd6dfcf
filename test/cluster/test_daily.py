"""Dated data: passes in order, scores, publications, waits, restarts and rollbacks."""

import json
import os
import shutil
import signal
import time

import pytest
from days import day, drifting, id_of, outcomes, rows_of, write_daily_job, write_day
from harness import ROOT, sets, until
from sklearn import metrics

EXPIRING = {"user": {"max_age": 2}, "item": {"admit_after": 2, "min_score": 0.15}}
ENDLESS = sets("passes.last=null")


def published(host, output="out"):
    """Each pass's digest."""
    paths = sorted((host.folder / output).glob("published/2*/manifest.json"))
    return {path.parent.name: json.loads(path.read_text())["digest"] for path in paths}


def calm_digests(host, job, *changes):
    return published(host, host.train(job, *changes)["model"].parent.name)


def test_each_pass_is_scored_trained_and_published(host):
    job = write_daily_job(host, range(5), tables=EXPIRING, publish={"base_every": 3})
    result = host.train(job, workers=2, servers=2)
    out = result["model"].parent
    assert outcomes(result) == {day(n): "delta" if n % 3 else "base" for n in range(5)}
    assert result["examples"] == 2000 and (out / "published/latest").readlink().name == day(4)
    for number in range(1, 5):
        rows = host.folder / "days" / day(number)
        scores = host.run("worker", "predict", out / "published" / day(number - 1), rows).split()
        auc = metrics.roc_auc_score([row[0] for row in drifting(number)], list(map(float, scores)))
        assert result["passes"][number]["auc"] == pytest.approx(auc, abs=1e-5)
    whole = host.train(job, *sets("publish={base_every: 1, keep_bases: 4}"))["model"].parent
    assert list(published(host, whole.name)) == [day(n) for n in range(1, 5)]
    for name, digest in published(host, whole.name).items():
        assert published(host, out.name)[name] == digest
        for table in EXPIRING:
            ours, theirs = (
                rows_of(each / "published" / name, table, f"embedding.{table}")
                for each in (out, whole)
            )
            assert ours == theirs
    users = rows_of(out / "published/latest", "user", "linear.user")
    assert set(users) == {id_of(row[2]) for row in drifting(3) + drifting(4)}
    assert f"in the pass {day(4)}" in host.run("ms-sched", "inspect", out)


def test_a_gap_among_published_deltas_is_named_and_mended(host):
    job = write_daily_job(host, range(3))
    host.run("worker", job, "--output=out")
    shutil.rmtree(host.folder / "out/published" / day(1))
    scoring = "worker", "predict", "out/published/latest", "test.csv"
    host.start(*scoring).ends(2, f"{day(2)} is a delta to")
    write_day(host, 3)
    host.start("worker", job, "--output=out").ends(0, "so a base will be published")
    host.run(*scoring)


def test_it_goes_on_without_the_old_files_and_with_other_settings(host):
    job = write_daily_job(host, range(4), tables=EXPIRING, data={"dense_transform": "standardize"})
    calm = calm_digests(host, job)
    host.run("worker", job, "--output=out", *sets(f"passes.last={day(1)}"))
    host.start("worker", job, "--output=out", *sets(f"passes.last={day(1)}")).ends(
        0, "finished already"
    )
    for number in 0, 1:
        shutil.rmtree(host.folder / "days" / day(number))
    host.run(
        "ms-sched", "launch", job, "--output=out", "--servers=2", *sets(f"passes.last={day(2)}")
    )
    assert outcomes(host.summary())[day(2)] == "delta"
    host.start("worker", job, "--output=out", *sets("optimizer.type=sgd")).ends(2, "optimizer.type")
    slower = host.start("worker", job, "--output=out", *sets("optimizer.learning_rate=0.001"))
    slower.ends(0, "optimizer.learning_rate changes from 0.01 to 0.001")
    ours = published(host)
    assert [ours[name] == calm[name] for name in calm] == [True, True, True, False]


@pytest.mark.concurrent
@pytest.mark.parametrize("mode", ["ps", "collective"])
def test_a_lost_daemon_changes_no_digest(host, mode):
    job = write_daily_job(host, range(1), tables=EXPIRING, strategy={"mode": mode})
    daemons = host.cluster(job, *ENDLESS, workers=2, servers=1)
    arguments = job, *ENDLESS, "--output=out"
    for number, name in enumerate(["worker-0", "pserver-0", "scheduler"], 1):
        until(lambda last=number - 1: day(last) in published(host), "a publication")
        write_day(host, number)
        if mode == "ps":
            host.await_status(lambda status, own=number: status["pass"] == day(own))
        daemons[name].popen.kill()
        daemons[name].popen.wait()
        program = name.partition("-")[0]
        daemons[name] = (
            host.daemon("ms-sched", *arguments) if name == "scheduler" else host.daemon(program)
        )
    status = host.await_status(lambda s: s["state"] == "waiting" and s["pass"] == day(3))
    assert f"the pass {day(4)}" in status["waiting_for"] or not status["waiting_for"]
    daemons["scheduler"].popen.terminate()
    daemons["scheduler"].ends(-signal.SIGTERM)
    assert published(host) == calm_digests(host, job)


def test_an_unfinished_pass_must_be_finished_as_it_began(host):
    job = write_daily_job(host, range(2), trainer={"epochs": 300})
    worker = host.start("worker", job, "--output=out").says(f"pass {day(1)}: before")
    worker.popen.send_signal(signal.SIGTERM)
    worker.ends(-signal.SIGTERM)
    if host.summary()["steps"] == 2100:
        pytest.skip("it stopped before the pass's first step")
    changed = host.start("worker", job, "--output=out", *sets("optimizer.learning_rate=0.1"))
    changed.ends(2, "which is unfinished")
    host.start("worker", job, "--output=out", *sets(f"passes.skip=[{day(1)}]")).ends(2, "partly")
    with (host.folder / "days" / day(1) / "part-0.csv").open("a") as file:
        file.write("1,2,u3,i4\n")
    host.start("worker", job, "--output=out").ends(2, "data.train has changed")


def test_a_missing_day_is_waited_for_or_skipped(host):
    job = write_daily_job(host, [0, 2])
    late = host.start("worker", job, "--output=out", *sets("passes.timeout=0.3"))
    late.ends(1, f"of waiting for the pass {day(1)}, as no file matches")
    skipping = host.train(job, *sets("passes.missing=skip"))
    assert outcomes(skipping) == {day(0): "base", day(1): "missing", day(2): "delta"}
    assert f"warning: skipping {day(1)}" in host.processes[-1].log
    patient = host.start("worker", job, "--output=out").says(f"waiting for the pass {day(1)}")
    write_day(host, 1)
    patient.ends()
    assert list(published(host)) == [day(0), day(1), day(2)]
    chosen = host.train(job, *sets(f"passes={{first: {day(1)}, skip: [{day(2)}], last: {day(2)}}}"))
    assert outcomes(chosen) == {day(1): "base", day(2): "skipped"}


def test_an_hour_is_complete_once_its_done_file_is_there(host):
    passes = {"done_file": "DONE", "last": "2025-01-01T00"}
    job = write_daily_job(host, [], data={"train": "logs/dt=%Y%m%d/%H/*"}, passes=passes)
    folders = [host.folder / "logs/dt=20241231/23", host.folder / "logs/dt=20250101/00"]
    for folder in folders:
        folder.mkdir(parents=True)
        host.write_rows(folder / "rows.csv", drifting(0))
    (folders[0] / "DONE").write_text("400 rows\n")
    worker = host.start("worker", job, "--output=out").says("00/DONE is not there")
    (folders[1] / "DONE").touch()
    worker.ends()
    assert list(published(host)) == ["2024-12-31T23", "2025-01-01T00"]


def test_passes_are_found_through_a_command_that_fails_for_what_is_not_there(host):
    data = {
        "train": "hdfs://days/%Y-%m-%d/*",
        "list_command": "ls -d ${1#hdfs://} >listed && sed s,^,hdfs://, listed",
        "pipe_command": 'cat "${1#hdfs://}"',
    }
    job = write_daily_job(host, [0], data=data, passes={"last": day(1)})
    host.start("worker", job, "--output=out").ends(2, "set passes.done_file")
    (host.folder / "days" / day(0) / "_SUCCESS").touch()
    worker = host.start("worker", job, *sets("passes.done_file=_SUCCESS"), "--output=out")
    worker.says(f"waiting for the pass {day(1)}")
    write_day(host, 1)
    (host.folder / "days" / day(1) / "_SUCCESS").touch()
    worker.ends()
    assert list(published(host)) == [day(0), day(1)]


def test_a_listing_that_fails_for_a_while_is_waited_out(host):
    job = write_daily_job(host, [0], passes={"last": day(1)})
    worker = host.start("worker", job, "--output=out").says(f"waiting for the pass {day(1)}")
    (host.folder / "days" / day(0) / "vanished.csv").symlink_to("nowhere")
    time.sleep(0.5)  # It looks several times.
    write_day(host, 1)
    worker.ends()


def test_files_that_are_still_changing_are_not_taken(host):
    job = write_daily_job(host, [0], passes={"quiet_seconds": 3600})
    path = host.folder / "days" / day(0) / "part-0.csv"
    path.touch()
    worker = host.start("worker", job, "--output=out").says("has changed within")
    os.utime(path, (1e9, 1e9))
    worker.ends()


@pytest.mark.parametrize(
    ("require", "spoil", "words"),
    [
        ({"rows": 300}, lambda rows: rows[:100], "it has 100 rows, and needs 300"),
        ({"auc": 0.5}, lambda rows: [[1 - row[0], *row[1:]] for row in rows], "its auc is"),
        (
            {"calibration": [0.5, 1.7]},
            lambda rows: [[0, *r[1:]] for r in rows[9:]] + rows[:9],
            "cal",
        ),
    ],
)
def test_a_bad_pass_is_held_and_can_be_undone(host, require, spoil, words):
    job = write_daily_job(host, [0, 1, 3], publish={"require": require}, trainer={"epochs": 3})
    write_day(host, 2, spoil(drifting(2)))
    stopping = host.start("worker", job, *sets("publish.on_failure=stop"), "--output=out")
    stopping.ends(2, f"rollback DIR --to {day(1)}")
    assert words in stopping.log and list(published(host)) == [day(0), day(1)]
    host.start("worker", job, *sets("publish.on_failure=stop"), "--output=out").ends(2, words)
    host.run("worker", job, "--output=out")
    assert outcomes(host.summary())[day(2)] == "held" and day(2) not in published(host)
    host.start("ms-sched", "rollback", "out", "--to=2023-01-01").ends(2, f"choose from {day(0)}")
    host.run("ms-sched", "rollback", "out", "--to", day(1))
    assert (host.folder / "out/published/latest").readlink().name == day(1)
    skipping = sets(f"passes.skip=[{day(2)}]")
    host.run("worker", job, "--output=out", *skipping)
    assert published(host) == calm_digests(host, job, *skipping)


def test_a_running_job_is_not_rolled_back_and_old_ends_are_not_kept(host):
    job = write_daily_job(host, range(4), checkpoint={"keep_passes": 3, "full_every": 1})
    host.start("worker", job, *ENDLESS, "--output=out").says(f"waiting for the pass {day(4)}")
    host.start("ms-sched", "rollback", "out", "--to", day(2)).ends(1, "stop it first")
    assert len(list((host.folder / "out/checkpoints").iterdir())) == 3


def test_it_never_starts_over_for_want_of_a_checkpoint(host):
    job = write_daily_job(host, range(2))
    host.run("worker", job, "--output=out")
    part = next((host.folder / "out/checkpoints").glob("*7/part-0.bin"))
    part.write_bytes(part.read_bytes()[:-8] + bytes(range(8)))
    host.start("worker", job, "--output=out").ends(2, "no sound checkpoint")
    assert list(published(host)) == [day(0), day(1)]


@pytest.mark.parametrize(
    ("strategy", "cluster"),
    [
        ({"sync": False}, {}),
        ({"sync": False, "async_k_step": 3}, {}),
        ({"mode": "collective", "localsgd": True, "localsgd_k_step": 2}, {"servers": 0}),
        ({"mode": "pipeline"}, {}),
        ({"mode": "heter"}, {"accelerators": 1}),
    ],
)
def test_every_mode_takes_each_row_of_each_pass_once(host, strategy, cluster):
    job = write_daily_job(host, range(3), strategy=strategy, tables={"user": {"max_age": 1}})
    result = host.train(job, workers=2, **cluster)
    out = result["model"].parent
    assert result["examples"] == 1200 and outcomes(result)[day(2)] == "delta"
    assert "BAD" not in host.run("ms-sched", "inspect", out)
    ours = rows_of(out / "published/latest", "user", "embedding.user")
    assert ours == rows_of(result["model"], "user", "embedding.user")
    assert set(ours) == {id_of(row[2]) for row in drifting(2)}


def test_bad_rows_count_against_their_own_pass(host):
    job = write_daily_job(host, [], data={"max_bad_rows": 1})
    for number, count in enumerate([1, 1, 2]):
        write_day(host, number, drifting(number) + [["x", 1, "u", "i"]] * count)
    host.start("worker", job, "--output=out").ends(2, day(2))
    assert list(published(host)) == [day(0), day(1)] and host.summary()["steps"] == 14


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("data.eval=test.csv", "each pass is scored"),
        ("passes.first=yesterday", "is no date"),
        ("data.train=train.csv", "this is for dated data"),
        ("data.train=nowhere/%Y%m%d", "no pass has files"),
        ("publish.require.calibration=1", "the lowest and the highest"),
    ],
)
def test_a_wrong_key_is_named(host, change, words):
    host.start("worker", write_daily_job(host, [0]), *sets(change), "--output=out").ends(2, words)


def test_one_done_file_may_not_stand_for_all_passes(host):
    job = write_daily_job(host, [], data={"train": "%Y%m%d.csv"}, passes={"done_file": "DONE"})
    host.start("worker", job, "--output=out").ends(2, "would stand for every pass")


def test_the_precision_of_published_rows_may_not_change(host):
    job = write_daily_job(host, [0])
    host.run("worker", job, "--output=out")
    host.start("worker", job, "--output=out", *sets("tables.user.precision=bf16")).ends(2, "bf16")


def test_a_log_that_has_grown_large_makes_room(host):
    job = write_daily_job(host, [0])
    host.write("out/logs/scheduler.log", "old\n" * 2**20)
    host.run("worker", job, "--output=out")
    assert (host.folder / "out/logs/scheduler.log").stat().st_size < 10_000
    assert (host.folder / "out/logs/scheduler.1.log").exists()


def test_a_run_of_format_2_opens(host):
    golden = ROOT / "test/golden/daily-2"
    shutil.copytree(golden, host.folder / "out")
    job = host.folder / "out/resolved-job.yaml"
    job.write_text(job.read_text().replace("/tmp/flotilla-golden", str(host.folder)))
    assert host.run("ms-sched", "inspect", "out").count(" as a delta to ") == 2
    scores = host.run("worker", "predict", f"out/published/{day(1)}", golden / "rows.csv").split()
    expected = (golden / "scores.txt").read_text().split()
    assert list(map(float, scores)) == pytest.approx(list(map(float, expected)), abs=1e-5)
    host.run("worker", "dump-table", f"out/published/{day(1)}", "user", "users.txt")
    assert "id:" not in (host.folder / "users.txt").read_text()
    write_day(host, 2, drifting(2, 40))
    host.start("worker", job, "--output=out").ends(0, f"pass {day(2)}: published as a delta")
