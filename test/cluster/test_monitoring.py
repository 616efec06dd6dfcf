"""Metrics, health, the page's data, JSON logs and what systemd is told."""

import json
import re
import signal
import socket

import pytest
from credentials import get, http_port, page_data
from endless import Endless
from harness import ENDLESS, sets, until
from test_faults import stuck_work

MARKUP = '</script><script>alert("x\\")'


def metrics(port):
    """Each sample's value, by its name and labels as they are written."""
    lines = [line for line in get(port, "/metrics")[1].splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r'\w+(\{(\w+="([^"\\]|\\["\\])*",?)+\})? \S+', line) for line in lines)
    return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines}


def report(host, output="out"):
    return page_data((host.folder / output / "report.html").read_text())


@pytest.mark.concurrent
def test_each_daemon_serves_its_figures_and_the_scheduler_says_where(host):
    host.variables["MS_HTTP_PORT"] = 0
    run = Endless(host, "sync", "checkpoint.every_steps=50", workers=1, servers=1)
    port = http_port(run["scheduler"])
    step = run.status_once(lambda status: status["checkpoint"], "a checkpoint")["step"]
    job = until(
        lambda: (found := metrics(port)).get("flotilla_job_step", 0) > step and found, "metrics"
    )
    assert job['flotilla_job_state{state="training"}'] == job["flotilla_leader"] == 1
    assert job["flotilla_job_examples"] <= 64 * job["flotilla_job_step"] + 64
    assert json.loads(get(port, "/status.json")[1])["history"]["checkpoints"][0]["step"] == 50
    targets = {
        each["labels"]["node"]: each["targets"] for each in json.loads(get(port, "/targets")[1])
    }
    ports = {name: http_port(run[name]) for name in ("worker-0", "pserver-0")}
    assert targets == {name: [f"127.0.0.1:{port}"] for name, port in ports.items()}
    until(lambda: metrics(ports["pserver-0"]).get("flotilla_table_rows") == 50 + 30, "rows")
    until(lambda: metrics(ports["worker-0"]).get("flotilla_examples_total"), "examples")
    assert get(ports["worker-0"], "/healthz") == (200, "ok: in the job\n")
    assert get(port, "/nothing")[0] == 404


def test_names_stay_text_in_pages_metrics_and_json_logs(host):
    host.variables |= {"MS_HTTP_PORT": 0, "MS_LOG_FORMAT": "JSON"}
    job = host.write_job(data={"sparse": ["user", "<script>"]})
    for name in ("train.csv", "test.csv"):
        (host.folder / name).write_text(
            (host.folder / name).read_text().replace("item", "<script>")
        )
    daemons = [
        host.daemon("ms-sched", job, *ENDLESS, "--output=out"),
        host.daemon("pserver"),
        host.daemon("worker", MS_NODE_ID=MARKUP),
    ]
    port = http_port(daemons[0])
    until(
        lambda: any(f"node={json.dumps(MARKUP)}" in name for name in metrics(port)), "its metrics"
    )
    page = get(port, "/")[1]
    assert page.count("<script") == page.count("</script") == 2
    assert MARKUP in [node["name"] for node in page_data(page)["nodes"]]
    assert ["Sparse", "user, <script>"] in page_data(page)["history"]["facts"]
    daemons[0].popen.terminate()
    lines = [json.loads(line) for line in daemons[2].ends(1).log.splitlines()]
    assert (lines[-1]["level"], lines[-1]["node"]) == ("error", MARKUP)
    assert all(
        json.loads(line)["time"]
        for line in (host.folder / "out/logs/scheduler.log").read_text().splitlines()
    )


def test_the_curves_of_a_model_that_stands_still_are_its_evaluation(host):
    first = host.train(host.write_job())
    changes = (
        f"trainer={{init_from: {first['model']}, epochs: 30}}",
        "optimizer.learning_rate=1e-12",
        "data.eval=train.csv",
    )
    result = host.train("job.yaml", *sets(*changes), workers=2)
    history = report(host, result["model"].parent)["history"]
    assert history["results"]["auc"] == result["eval"]["auc"]
    for curve, figure in (("auc", "auc"), ("loss", "logloss")):
        values = sorted(value for _, value in history["curves"][curve])
        assert values[len(values) // 2] == pytest.approx(result["eval"][figure], abs=0.03)


def test_a_model_that_is_loaded_to_be_evaluated_keeps_its_progress(host):
    """An averaged model is loaded after its training, and any model by a second run."""
    job = host.write_job(optimizer={"average": 0.5})
    for _ in range(2):
        host.run("worker", job, "--output", "out")
        shown, summary = report(host, "out"), host.summary()
        assert (shown["step"], shown["examples"]) == (summary["steps"], summary["examples"])


def test_a_report_has_the_recoveries_and_the_curves_of_earlier_schedulers(host):
    run = Endless(host, workers=1, servers=1)
    run.kill("worker-0")
    stalled = run.status_once(lambda status: status["state"] == "recovering", "the loss")
    assert stalled["examples_per_second"] == 0
    host.daemon("worker")
    run.status_once(lambda status: status["recoveries"], "the recovery")
    run.advance(200)
    step = run.stop()["steps"]
    first = report(host)
    assert (first["state"], len(first["history"]["recoveries"])) == ("failed", 1)
    assert "stopped by SIGTERM" in first["history"]["lines"][-1]["text"]
    host.run("worker", run.job, *sets(f"trainer.epochs={step // 32 + 2}"), "--output=out")
    before, after = (
        [step for step, _ in each["history"]["curves"]["loss"]] for each in (first, report(host))
    )
    assert before and after[: len(before)] == before and after[-1] == host.summary()["steps"]


@pytest.mark.unsanitized
def test_status_names_the_slowest_node_and_a_silent_one(host):
    run = Endless(
        host,
        "sync",
        "trainer={lanes: 3, thread_num: 1, batch_size: 512}",
        "model.hidden=[600, 600]",
        servers=1,
    )
    busiest = max(run.working().values(), key=lambda node: len(node["lanes"]))["name"]
    status = run.status_once(
        lambda status: status["slowest"] == busiest, "the worker with two lanes"
    )
    assert all(
        0 < node["memory_bytes"] < node["memory_limit"] for node in status["nodes"] if node["cores"]
    )
    run["pserver-0"].popen.send_signal(signal.SIGSTOP)
    run.status_once(
        lambda status: "pserver-0, which has been silent" in status["waiting_for"], "its name"
    )


@pytest.mark.unsanitized
def test_health_and_the_watchdog_follow_the_work_with_no_scheduler(host):
    host.variables["MS_HTTP_PORT"] = 0
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(60)
        name = "@" + systemd.getsockname()[1:].decode()
        job = host.write_job(cluster={"progress_timeout": 2}, trainer={"thread_num": 1})
        worker = host.daemon("worker", NOTIFY_SOCKET=name, WATCHDOG_USEC=400_000)
        assert systemd.recv(999).startswith(b"READY=1\n")
        scheduler = host.daemon("ms-sched", job, *ENDLESS)
        host.daemon("pserver")
        host.await_training()
        scheduler.popen.kill()
        worker.says("lost the scheduler")
        asking = host.variables | {"MS_HTTP_PORT": http_port(worker)}
        with stuck_work(worker.pid):
            until(lambda: b"WATCHDOG=1" not in systemd.recv(999), "the watchdog to go unfed")
            host.start("worker", "health", variables=asking).ends(1, "its work has stood still")
        until(lambda: b"WATCHDOG=1" in systemd.recv(999), "the watchdog to be fed")
        host.start("worker", "health", variables=asking).ends()
