"""launch, status, check, preview, predict and generate."""

import os
import pty
import re
import select
import signal
from pathlib import Path

import pytest
import yaml
from harness import ENDLESS, PATIENCE, ROOT, clicks, sets, until


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def start_launch(host, *arguments, **options):
    job = host.write_job(cluster={"node_timeout": 4})
    arguments = (job, "--workers", 2, "--servers", 2, "--output", "out", *arguments)
    return host.start("ms-sched", "launch", *arguments, variables=host.variables, **options)


def test_launch_trains_and_reports_in_plain_lines(host):
    launch = start_launch(host).ends()
    assert host.summary()["model_digest"] == host.train("job.yaml")["model_digest"]
    assert host.summary()["model_digest"] in launch.out
    assert re.search(r"step 64/64, loss [\d.]+, [\d,]+ examples/s, 0 s left", launch.log)
    assert "\x1b" not in launch.log


def test_launch_draws_a_bar_on_a_terminal(host):
    screen, terminal = pty.openpty()
    start_launch(host, *ENDLESS, stderr=terminal)
    shown = b""
    while not re.search(rb"\x1b\[K\[[# ]+\] step [\d,/]+, loss [\d.]+, [\d,]+ examples/s", shown):
        assert select.select([screen], [], [], PATIENCE)[0]
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


@pytest.mark.concurrent
@pytest.mark.parametrize(
    ("victim", "blow", "status"),
    [
        ("launch", signal.SIGINT, -signal.SIGINT),
        ("launch", signal.SIGKILL, -signal.SIGKILL),
        ("worker-1", signal.SIGKILL, 1),
        ("pserver-0", signal.SIGSTOP, 1),
        ("scheduler", signal.SIGKILL, 1),
        ("scheduler", signal.SIGSTOP, 1),
    ],
)
def test_launch_leaves_nothing_running(host, victim, blow, status):
    launch = start_launch(host, *ENDLESS, *sets("cluster.recovery_timeout=0"))
    pids = {node["name"]: node["pid"] for node in host.await_training()["nodes"]}
    children = Path(f"/proc/{launch.pid}/task/{launch.pid}/children").read_text().split()
    (pids["scheduler"],) = set(map(int, children)) - set(pids.values())
    os.kill(pids.get(victim, launch.pid), blow)
    launch.ends(status, within=30)
    until(lambda: not any(map(is_running, pids.values())), "the daemons to end", seconds=10)
    if victim != "launch":
        assert victim in launch.log.partition("error:")[2]
        assert (host.summary()["status"], host.summary()["node"]) == ("failed", victim)


def test_status_shows_every_node(host):
    daemons = host.cluster(host.write_job(), *ENDLESS, *sets("trainer.thread_num=3"))
    status = host.await_training()
    nodes = {node["name"]: node for node in status["nodes"]}
    assert status["state"] == "training"
    assert {name: node["pid"] for name, node in nodes.items()} == {
        name: daemon.pid for name, daemon in daemons.items() if name != "scheduler"
    }
    assert (nodes["worker-1"]["lanes"], nodes["worker-1"]["threads"]) == ([2, 3], 3)
    table = host.start("ms-sched", "status", variables=host.variables).ends().out
    assert all(name in table for name in nodes)


def test_status_with_no_scheduler(host):
    host.start("ms-sched", "status", variables=host.variables).ends(1, "is the job running?")


@pytest.mark.parametrize("preset", ["lr", "fm", "dnn", "wide_deep", "deepfm"])
def test_what_check_prints_is_the_same_job(host, preset):
    job = host.write_job(model={"preset": preset})
    printed = host.run("ms-sched", "check", job, "--workers", 2, "--servers", 1)
    assert "a global batch of 64" in printed
    assert "32 steps per epoch" in printed
    assert yaml.safe_load(printed)["model"]["layers"]
    (host.folder / "printed.yaml").write_text(printed)
    assert host.train("printed.yaml")["model_digest"] == host.train(job)["model_digest"]


def test_check_reads_the_data_unless_told_not_to(host):
    job = host.write_job()
    host.write_rows("test.csv", [[2, 0, 0, 0]])
    host.start("ms-sched", "check", job).ends(2, "test.csv:2")
    assert "not checked" in host.run("ms-sched", "check", job, "--no-data")


def test_the_example_jobs_are_valid(host):
    for path in (ROOT / "configs").glob("*.yaml"):
        base = [ROOT / each for each in re.findall(r"#   worker (configs/\S+) ", path.read_text())]
        assert "job_hash" in host.run("ms-sched", "check", *base, path, "--no-data")


def test_the_reference_page_is_current(host):
    assert host.run("ms-sched", "reference") == (ROOT / "docs/job-reference.md").read_text()


def test_preview_prints_one_line_a_row(host):
    job = host.write_job()
    host.write_rows("train.csv", [[1, 9, '"a\nb"', ""], *clicks(20)])
    lines = host.run("worker", "preview", job, "--rows", 3).splitlines()
    assert len(lines) == 3
    assert re.fullmatch(
        r"label=1  price=2.30259  user='a\\x0ab'#\w{16}  item=\(missing\)", lines[0]
    )


def test_predict_needs_only_the_model_and_keeps_the_order(host):
    model = host.train(host.write_job())["model"].rename(host.folder / "moved")
    for name in ("job.yaml", "train.csv"):
        (host.folder / name).unlink()
    rows = clicks(600)
    host.write_rows("a.csv", rows)
    path = host.write_rows(
        "b.csv", [r[:0:-1] for r in rows[::-1]], header=["item", "user", "price"]
    )
    scores = [
        float(line) for line in host.run("worker", "predict", model, "a.csv", "b.csv").split()
    ]
    assert scores[:600] == pytest.approx(scores[:599:-1], abs=1e-6)
    with path.open() as file:
        assert (
            len(host.start("worker", "predict", model, "-", stdin=file).ends().out.split()) == 600
        )


def test_a_generated_log_has_criteo_s_shape_and_a_signal(host):
    for name, seed in (("a.tsv", 1), ("b.tsv", 2)):
        host.run("worker", "generate", name, "--rows=30000", f"--seed={seed}", "--vocabulary=50")
    rows = [line.split("\t") for line in (host.folder / "a.tsv").read_text().splitlines()]
    assert {len(row) for row in rows} == {40}
    assert (host.folder / "a.tsv").read_text() != (host.folder / "b.tsv").read_text()
    result = host.train(ROOT / "configs/quickstart.yaml", *sets("data={train: a.tsv, eval: b.tsv}"))
    assert (result["examples"], result["table_rows"]) == (30000, 26 * 50)
    assert result["eval"]["auc"] > 0.72
