"""Bad input exits 2, with its cause, from every daemon and from `launch`."""

import pytest
from harness import clicks, sets


def with_row(row):
    rows = clicks(900)
    return [*rows[:700], row, *rows[700:]]


CASES = {
    "unknown key": (["trainer.epoch=2"], None, "did you mean 'epochs'?"),
    "out of range": (["trainer.lanes=0"], None, "trainer.lanes: 0 is out of range"),
    "no effect": (["strategy.heter_in_flight=2"], None, "only with strategy.mode: heter"),
    "no gpu": (["trainer.device=cuda"], None, "trainer.device is cuda, but th"),
    "no match": (["data.train=*.tsv"], None, "data.train: no file matches"),
    "unknown column": (["data.sparse=[usr]"], None, "did you mean 'user'?"),
    "no model": (["trainer.init_from=."], None, "holds no model"),
    "no rows": ([], [], "hold no rows"),
    "short row": ([], with_row([1, 2]), "train.csv:702: column 3 (user)"),
    "bad number": ([], with_row([1, "x", 2, 3]), "train.csv:702: column 2 (price): 'x'"),
    "bad label": ([], with_row([7, 1, 2, 3]), "train.csv:702: column 1 (label): the label '7'"),
}


@pytest.mark.parametrize("case", CASES)
def test_every_daemon_and_launch_give_the_cause(host, case):
    assignments, rows, cause = CASES[case]
    job = host.write_job()
    if rows is not None:
        host.write_rows("train.csv", rows)
    for daemon in host.cluster(job, *sets(*assignments)).values():
        daemon.ends(2, cause)
    host.start("ms-sched", "launch", job, *sets(*assignments), "--workers=2").ends(2, cause)


def test_one_process_says_it_once(host):
    job = host.write_job()
    (host.folder / job).write_text((host.folder / job).read_text() + "data: {}\n")
    log = host.start("worker", job).ends(2, "data: this key is repeated").log
    assert len(log.splitlines()) == 1


def test_an_output_folder_that_cannot_be_written(host):
    job = host.write_job()
    for daemon in host.cluster(job, output="train.csv/out").values():
        daemon.ends(2, "cannot make the folder train.csv/out")


@pytest.mark.parametrize("name", ["MS_ROLE", "MS_SCHED_HOST", "MS_SCHED_PORT", "MS_WORKER_NUM"])
@pytest.mark.parametrize("program", ["ms-sched", "pserver", "worker"])
def test_a_missing_variable(host, program, name):
    host.daemon(program, host.write_job(), **{name: None}).ends(2, f"{name} is not set")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["worker"], "there is no job"),
        (["worker", "none.yaml"], "cannot read none.yaml"),
        (["worker", "predcit", "a", "b"], "did you mean 'predict'?"),
        (["worker", "job.yaml", "--set", "epochs"], "key.path=value"),
        (["worker", "generate", "f", "--rows", "-1"], "not a whole number"),
        (["ms-sched", "launch", "job.yaml", "--servers", "0"], "needs a pserver"),
        (["ms-sched", "launch", "job.yaml", "/dev/stdin"], "not a regular file"),
        (["worker", "--output", "x", "predict", "a", "b"], "put predict first"),
        (["pserver", "--bogus"], "--help"),
    ],
)
def test_a_wrong_command_line(host, arguments, cause):
    host.write_job()
    host.start(*arguments).ends(2, cause)


@pytest.mark.concurrent
def test_bad_rows_are_skipped_and_counted_up_to_a_limit_for_the_whole_cluster(host):
    job = host.write_job(trainer={"shuffle": False})
    host.write_rows("train.csv", [row if n % 16 else ["?"] for n, row in enumerate(clicks(64))])
    host.write_rows("test.csv", [*clicks(35), ["?"]])
    for limit in ("data.max_bad_rows=5", "data.max_bad_fraction=0.05"):
        result = host.train(job, *sets(limit), workers=2)
        assert (result["examples"], result["eval"]["examples"], result["bad_rows"]) == (120, 35, 5)
    for daemon in host.cluster(job, *sets("data.max_bad_rows=3")).values():
        daemon.ends(2, "more than 3 rows are bad")
