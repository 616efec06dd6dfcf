"""The output folder: what a second run does with it, and that stored formats still open."""

import shutil

import numpy as np
import pytest
from harness import ENDLESS, ROOT, clicks, sets

GOLDEN = ROOT / "test/golden"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_with_no_output_each_run_gets_a_folder(host):
    job = host.write_job()
    folders = {host.run("worker", job).split()[-1] for _ in range(2)}
    assert len(folders) == 2
    for folder in folders:
        assert folder.startswith("runs/")
        assert host.summary(folder)["status"] == "finished"


def test_a_finished_job_says_so_and_a_changed_one_is_refused(host):
    job = host.write_job(trainer={"lanes": None})
    host.run("worker", job, "--output", "out", *sets("trainer.thread_num=3"))
    before = contents(host.folder / "out")
    for daemon in host.cluster(job, *sets("cluster.node_timeout=9")).values():
        daemon.ends(0, "finished already")
    changed = host.start("worker", job, "--output", "out", *sets("model.hidden=[8]"))
    changed.ends(2, "model.hidden is [8] here, and was [64, 32]")
    assert contents(host.folder / "out") == before


def test_job_hash_gives_a_changed_job_another_folder(host):
    job = host.write_job()
    for change in ("trainer.seed=0", "trainer.thread_num=1", "trainer.seed=1"):
        host.run("worker", job, "--output", "out/{job_hash}", *sets(change))
    assert len(list((host.folder / "out").iterdir())) == 2


def test_a_foreign_model_is_not_touched(host):
    (host.folder / "out/model").mkdir(parents=True)
    host.start("worker", host.write_job(), "--output", "out").ends(2, "is there already")


def test_two_runs_cannot_share_a_folder(host):
    job = host.write_job()
    host.start("worker", job, *ENDLESS, "--output", "out").says("data:")
    host.start("worker", job, "--output", "out").ends(1, "another run is writing to out")


def test_bad_evaluation_data_does_not_cost_the_training(host):
    job = host.write_job()
    expected = host.train(job)
    host.write_rows("test.csv", [["?"]])
    host.start("worker", job, "--output", "out").ends(2, "test.csv:2")
    model = contents(host.folder / "out/model")

    host.write_rows("test.csv", clicks(501, seed=1))
    for daemon in host.cluster(job).values():
        daemon.ends()
    assert contents(host.folder / "out/model") == model
    for key in ("status", "examples", "steps", "eval", "model_digest"):
        assert host.summary()[key] == expected[key]

    host.run("worker", job, "--output", "out", *sets("data.eval=train.csv"))
    assert host.summary()["eval"]["examples"] == 2000


def test_changed_data_is_noticed(host):
    """Rows that shift would move trained ones into a holdout."""
    job = host.write_job()
    host.run("worker", job, "--output", "out")
    host.write_rows("test.csv", clicks(77))
    host.run("worker", job, "--output", "out")
    assert host.summary()["eval"]["examples"] == 77

    before = host.summary()
    host.start("worker", job, "--output", "out", *sets("data.eval=typo.csv")).ends(2, "typo.csv")
    host.start("worker", job, "--output", "out").ends(0, "finished already")
    host.write_rows("train.csv", clicks(1999))
    host.start("worker", job, "--output", "out").ends(2, "was trained on 1 file of")
    assert host.summary() == before


def test_a_model_of_format_1_gives_its_scores(host):
    lines = host.run("worker", "predict", GOLDEN / "run-1/model", GOLDEN / "rows.csv").splitlines()
    np.testing.assert_allclose(np.loadtxt(lines), np.loadtxt(GOLDEN / "scores-1.txt"), atol=1e-6)


def test_a_model_with_every_kind_of_feature_gives_its_scores(host):
    run = GOLDEN / "features-1"
    lines = host.run("worker", "predict", run / "model", run / "rows.csv").splitlines()
    np.testing.assert_allclose(np.loadtxt(lines), np.loadtxt(run / "scores.txt"), atol=1e-6)
    assert "each row once in 2 whole epochs" in host.run("ms-sched", "inspect", run / "model")


def test_a_model_that_does_not_say_otherwise_takes_categories_verbatim(host):
    rows = "".join(f"1,1,{user},7,2\n" for user in ("14", "14.0", "unseen"))
    file = host.write("rows.csv", "x,z,user,item,city\n" + rows)
    known, respelled, unseen = host.run("worker", "predict", GOLDEN / "run-1/model", file).split()
    assert known != respelled == unseen


@pytest.mark.parametrize("run", ["run-1", "features-1"])
def test_a_run_of_format_1_is_recognised(host, run):
    shutil.copytree(GOLDEN / run, host.folder / "out")
    again = host.start("worker", "out/resolved-job.yaml", "--output", "out")
    assert host.summary()["model_digest"] in again.ends(0, "finished already").out


def test_a_job_keeps_the_spelling_of_what_it_goes_on_from(host):
    host.write("a.csv", "label,user\n" + "1,7.0\n0,NA\n1,True\n" * 9)
    job = host.write_yaml("job.yaml", data={"train": "a.csv", "sparse": ["user"]})
    host.run("worker", job, "--output=out", *sets("data.verbatim=true"))
    stored = host.folder / "out/resolved-job.yaml"
    stored.write_text(stored.read_text().replace("  verbatim: true\n", ""))
    host.run("worker", job, "--output=out", *sets("trainer.epochs=3"))
    assert host.summary()["table_rows"] == 3
    warm = job, *sets("trainer.init_from=out/model")
    assert host.train(*warm, workers=2)["table_rows"] == 3
    host.start("worker", *warm, *sets("data.verbatim=false")).ends(2, "data.verbatim is false here")
