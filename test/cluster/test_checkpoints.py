"""Checkpoints: taking them, going on from them, and what may be wrong with them."""

import resource
import shutil
import signal

import pytest
from endless import Endless, finish
from harness import ENDLESS, ROOT, clicks, sets, until


def names(host):
    return sorted(path.name for path in (host.folder / "out/checkpoints").glob("*"))


@pytest.mark.parametrize(
    ("mode", "changes", "workers", "servers"),
    [
        ("sync", [], 2, 5),
        ("sync", ["strategy.mode=collective", "cluster.replication_factor=2"], 3, 0),
        ("collective", ["strategy={mode: ps, sync: true}"], 1, 3),
        ("async", [], 2, 5),
    ],
)
def test_a_job_that_was_stopped_goes_on_on_another_cluster(host, mode, changes, workers, servers):
    run = Endless(host, mode, workers=3, servers=2)
    summary = run.check(*changes, workers=workers, servers=servers)
    assert (summary["recoveries"], summary["steps_redone"]) == (0, 0)
    run["worker-2"].ends(1, "stopped by SIGTERM")


@pytest.mark.concurrent
def test_one_process_saves_on_a_signal(host):
    job = host.write_job(checkpoint={"every_steps": 10})
    alone = host.start("worker", job, *ENDLESS, "--output", "out").says("saved checkpoint")
    alone.popen.send_signal(signal.SIGINT)
    alone.ends(-signal.SIGINT)
    assert names(host)[-1] == f"step-{host.summary()['steps']:08}"
    finish(host, job, host.summary()["steps"])


def test_the_options_say_when_to_save_and_what_to_keep(host):
    job = host.write_job()
    assert [path.name for path in host.train(job)["model"].parent.glob("checkpoints/*")] == [
        "step-00000064"
    ]
    assert not list(
        host.train(job, *sets("checkpoint.at_end=false"))["model"].parent.glob("checkpoints/*")
    )
    run = Endless(host, "sync", "checkpoint={every_steps: 7, keep_last: 3}")
    until(lambda: run["scheduler"].log.count("saved checkpoint") > 5, "six saves")
    run.stop()
    assert len(names(host)) == 3
    assert all(int(name[5:]) % 7 == 0 for name in names(host)[:-1])


def test_a_finished_run_goes_on_for_more_epochs(host):
    job = host.write_job()
    host.run("worker", job, "--output", "out")
    first = host.summary()["model_digest"]
    more = sets("trainer.epochs=3")
    host.start("worker", job, *more, *sets("data.eval=typo.csv"), "--output=out").ends(2, "typo")
    host.start("worker", job, *more, "--output=out").ends(0, "resuming from checkpoint")
    assert host.summary()["model_digest"] == host.train(job, *more)["model_digest"]
    assert first in host.run("ms-sched", "inspect", "out/model-step-64")
    host.start("worker", job, "--output=out").ends(2, "trainer.epochs is 2 here, and was 3")


def test_a_checkpoint_that_is_linked_in_is_never_removed(host):
    job = host.write_job(checkpoint={"keep_last": 1})
    host.run("worker", job, "--output=out")
    last = host.folder / "out/checkpoints/step-00000064"
    last.symlink_to(last.rename(host.folder / "archive"))
    (host.folder / "out/model-step-64/in-the-way").mkdir(parents=True)
    host.run("worker", job, *sets("trainer.epochs=3"), "--output=out")
    assert names(host) == ["step-00000096"]
    for kept in ("archive", "out/model-step-64+"):
        host.run("ms-sched", "inspect", kept)


def test_a_change_that_affects_the_model_is_refused(host):
    run = Endless(host)
    run.advance(40)
    run.stop()
    before = names(host)
    for change, words in [
        ("optimizer.learning_rate=1", "optimizer.learning_rate is 1"),
        ("trainer.epochs=1", "is past that"),
    ]:
        host.start("worker", *run.arguments, *sets(change)).ends(2, words)
    host.write_rows("train.csv", clicks(2000)[::-1])
    host.start("worker", *run.arguments).ends(2, "data.train has changed")
    host.write_rows("train.csv", clicks(1999))
    host.start("worker", *run.arguments).ends(2, "was trained on 1 file of")
    assert names(host) == before


def test_bad_rows_are_counted_once(host):
    job = host.write_job(
        data={"max_bad_rows": 20},
        trainer={"epochs": 1},
        checkpoint={"every_steps": 5, "keep_last": 9},
    )
    host.write_rows(
        "train.csv", [["?"] if n % 100 == 0 else row for n, row in enumerate(clicks(2000))]
    )
    host.run("worker", job, "--output=out")
    expected = host.summary()
    for name in ["model", *(f"checkpoints/{name}" for name in names(host)[1:])]:
        shutil.rmtree(host.folder / "out" / name)
    host.start("worker", job, "--output=out").ends(0, "resuming from checkpoint step-00000005")
    for key in ("bad_rows", "examples", "model_digest"):
        assert host.summary()[key] == expected[key]
    assert "20 bad rows skipped" in host.run("ms-sched", "inspect", "out/model")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


HARMS = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "altered": flip_a_bit,
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("file", ["part-0.bin", "part-2.bin", "manifest.json"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(host, harm, file):
    job = host.write_job(strategy={"mode": "collective"}, checkpoint={"every_steps": 40})
    expected = host.train(job, workers=2, servers=2)
    expected["model"].parent.rename(host.folder / "out")
    shutil.rmtree(host.folder / "out/model")
    HARMS[harm](host.folder / "out/checkpoints/step-00000064" / file)
    lines = host.start("ms-sched", "inspect", "out").ends(2, "1 of 2").out.splitlines()
    assert "ok" in lines[0] and f"step-00000064/{file} is" in lines[1]
    scheduler = host.cluster(job, servers=3)["scheduler"].ends(0, f"step-00000064/{file} is")
    assert "checkpoint step-00000040" in scheduler.log
    assert host.summary()["model_digest"] == expected["model_digest"]
    host.run("ms-sched", "inspect", "out")


def test_a_run_resumes_with_moved_data_and_says_when_it_cannot(host):
    job = host.write_job()
    expected = host.train(job)
    out = expected["model"].parent.rename(host.folder / "out")
    (host.folder / "train.csv").rename(host.folder / "moved.csv")

    def again():
        shutil.rmtree(out / "model")
        return host.start("worker", job, *sets("data.train=moved.csv"), "--output=out")

    again().ends(0, "resuming from checkpoint")
    assert host.summary()["model_digest"] == expected["model_digest"]
    (out / "checkpoints/step-00000064/part-0.bin").unlink()
    again().ends(0, "the whole job returns to its start")
    (out / "resolved-job.yaml").unlink()
    again().ends(2, "resolved-job.yaml; restore that")


def test_a_full_disk_fails_the_save_and_training_goes_on(host):
    run = Endless(host, "sync", "checkpoint.every_steps=10")
    run["scheduler"].says("saved checkpoint")
    limit = resource.RLIMIT_FSIZE
    resource.prlimit(run["pserver-0"].pid, limit, (4096, resource.RLIM_INFINITY))
    run["scheduler"].says("could not be saved: cannot write")
    kept = run.advance()["checkpoint"]
    assert run.advance(50)["checkpoint"] == kept
    host.run("ms-sched", "inspect", "out")
    resource.prlimit(run["pserver-0"].pid, limit, (resource.RLIM_INFINITY,) * 2)
    run.check()


def test_a_gpu_and_a_cpu_go_on_from_each_other_s_checkpoints(host):
    job = host.write_job(strategy={"mode": "collective"}, trainer={"epochs": 1})
    expected = host.train(job, *sets("trainer.epochs=3"))["eval"]["logloss"]
    host.use_stand_in()
    for epochs, device in (1, "cpu"), (2, "cuda"), (3, "cpu"):
        host.run(
            "worker", job, "--output=out", *sets(f"trainer={{epochs: {epochs}, device: {device}}}")
        )
    assert host.summary()["eval"]["logloss"] == pytest.approx(expected, rel=1e-4)


@pytest.fixture
def golden(host, request):
    """A run of format 1 that has no model after one epoch. `states-1` has every optimizer's state.

    `lanes-1` has that of lanes, of a batch norm and of the loss's factor.
    """
    shutil.copytree(
        ROOT / "test/golden" / getattr(request, "param", "unfinished-1"), host.folder / "out"
    )
    shutil.copy(ROOT / "test/golden/rows.csv", host.folder)
    job = host.folder / "out/resolved-job.yaml"
    job.write_text(job.read_text().replace("/tmp/flotilla-golden", str(host.folder)))
    return ["worker", job, *sets("trainer.epochs=2")]


@pytest.mark.parametrize("golden", ["unfinished-1", "states-1", "lanes-1"], indirect=True)
def test_a_checkpoint_and_a_journal_of_format_1_open(host, golden):
    assert "each row once in 1 whole epoch" in host.run("ms-sched", "inspect", "out")
    host.start(*golden, "--output=out").ends(0, "resuming from checkpoint")
    assert "damaged" not in host.processes[-1].log
    calm = host.train(*golden[1:])
    assert host.summary().get("stats") == calm.get("stats")
    expected = calm["model"]
    scores = [
        host.run("worker", "predict", model, "rows.csv").split()
        for model in ("out/model", expected)
    ]
    assert list(map(float, scores[0])) == pytest.approx(list(map(float, scores[1])), abs=1e-5)


def test_a_ledger_of_format_1_balances(host):
    shutil.copytree(ROOT / "test/golden/run-1/model", host.folder / "model")
    assert "it has no ledger" in host.run("ms-sched", "inspect", "model")
    shutil.copy(ROOT / "test/golden/ledger-1.json", host.folder / "model/ledger.json")
    assert "each row once in 2 whole epochs" in host.run("ms-sched", "inspect", "model")


@pytest.mark.parametrize("file", ["journal.json", "checkpoints/*/manifest.json"])
def test_a_newer_format_is_refused_by_name(host, golden, file):
    (path,) = (host.folder / "out").glob(file)
    path.write_text(path.read_text().replace('"version": 1', '"version": 9'))
    host.start(*golden, "--output=out").ends(2, f"{path.name} has format version 9")


def test_inspect_says_when_there_is_nothing(host):
    host.start("ms-sched", "inspect", "nowhere").ends(2, "no checkpoint and no model")
