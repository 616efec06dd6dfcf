"""The real Prometheus, TensorBoard, Chromium and docker-compose."""

import html
import json
import re
import shutil
import signal
import subprocess
from urllib.parse import quote

import pytest
import yaml
from credentials import get, http_port, page_data
from endless import Endless
from harness import ROOT, free_port, sets, unpacked, until
from roots import CACHE, output_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

MONITORING = ROOT / "deploy/monitoring"


def promtool(*arguments, **options):
    return output_of(unpacked("usr/bin/promtool", CACHE / "debian"), *arguments, **options)


def rendered(url):
    """The page once its scripts have run. The browser can look no name up."""
    flags = (
        "--no-sandbox",
        "--disable-background-networking",
        "--virtual-time-budget=2500",
        "--dump-dom",
    )
    page = output_of(
        "chromium-headless-shell",
        *flags,
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        url,
        timeout=120,
    )
    return page.partition('<script id="data"')[0]


def test_prometheus_finds_every_daemon_and_answers_the_dashboard(host):
    host.variables |= {"MS_HTTP_PORT": 0, "MS_CLUSTER_TOKEN": "secret"}
    run = Endless(host, "sync", "checkpoint.every_seconds=1")
    password = host.start("ms-sched", "password", variables=host.variables).ends().out
    (host.folder / "password").write_text(password)
    for daemon in run.daemons.values():
        promtool("check", "metrics", input=get(http_port(daemon), "/metrics", password.strip())[1])
    settings = (MONITORING / "prometheus.yml").read_text().replace("/run/secrets", str(host.folder))
    (host.folder / "prometheus.yml").write_text(
        settings.replace("scheduler:9118", f"127.0.0.1:{http_port(run['scheduler'])}")
    )
    shutil.copy(MONITORING / "alerts.yml", host.folder)
    port = free_port()
    server = host.start(
        unpacked("usr/bin/prometheus", CACHE / "debian"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        f"--web.listen-address=127.0.0.1:{port}",
    )
    server.says("ready to receive")

    def query(text):
        return json.loads(get(port, "/api/v1/query?query=" + quote(text))[1])["data"]["result"]

    until(lambda: len(query("up == 1")) == 5, "five targets", 60)
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        text = panel["targets"][0]["expr"].replace("$scheduler", ".*")
        until(lambda text=text: query(text), text, 30)
    for name in set(
        re.findall(r"flotilla_(?!certificate)\w+", (MONITORING / "alerts.yml").read_text())
    ):
        assert query(name), name


@pytest.mark.parametrize(
    ("alert", "figures"),
    [
        (None, {}),
        ("NoProgress", {"job_progress_age_seconds": 400}),
        (None, {"job_progress_age_seconds": 400, 'job_state{state="saving"}': 1}),
        ("OldCheckpoint", {"job_checkpoint_age_seconds": 2000}),
        (None, {"job_checkpoint_age_seconds": 2000, "job_checkpoint_interval_seconds": 0}),
        ("MemoryLow", {"node_memory_left_bytes": 10}),
        ("NoScheduler", {"connected": 0}),
        ("NoScheduler", {"leader": 0}),
        ("Unhealthy", {"healthy": 0}),
        ("CertificateExpiring", {"certificate_expiry_timestamp_seconds": 86400}),
    ],
)
def test_an_alert_fires_when_it_should(tmp_path, alert, figures):
    well = {
        "job_progress_age_seconds": 1,
        "job_checkpoint_age_seconds": 700,
        "job_checkpoint_interval_seconds": 600,
        "node_memory_left_bytes": 50,
        "node_memory_limit_bytes": 100,
        "healthy": 1,
        "certificate_expiry_timestamp_seconds": 10**8,
    }
    series = [
        {"series": f"flotilla_{name}", "values": f"{value}+0x10"}
        for name, value in (well | figures).items()
    ]
    firing = [{"labels": f'{{alertname="Flotilla{alert}"}}', "value": 1}] if alert else []
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "9m",
        "exp_samples": firing,
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(MONITORING / "alerts.yml")], "tests": [test]})
    )
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "test.yml")


def test_tensorboard_reads_the_curves_of_a_job_that_went_back(host):
    run = Endless(host, "sync", "checkpoint.every_steps=1000", workers=1, servers=1)
    run.status_once(lambda status: status["step"] > 1700, "some steps")
    run["scheduler"].popen.send_signal(signal.SIGSTOP)
    for name in run.daemons:
        run.kill(name)
    host.run("worker", run.job, *sets("trainer.epochs=300"), "--output=out")
    events = EventAccumulator(str(host.folder / "out/tensorboard")).Reload()
    curves = page_data((host.folder / "out/report.html").read_text())["history"]["curves"]
    for name in ("loss", "auc", "examples_per_second"):
        read = events.Scalars(f"train/{name}")
        assert [each.step for each in read] == sorted({each.step for each in read})
        assert (read[0].step, read[0].value) == pytest.approx(curves[name][0])
        assert (read[-1].step, read[-1].value) == pytest.approx(curves[name][-1])
    assert events.Scalars("eval/auc")[0].value == pytest.approx(host.summary()["eval"]["auc"])


def test_chromium_shows_the_live_page_and_the_report(host):
    name = '<img src=x onerror="document.title=1"></script>'
    host.variables |= {"MS_HTTP_PORT": 0, "MS_CLUSTER_TOKEN": "secret"}
    run = Endless(
        host, "sync", "checkpoint.every_steps=500", "cluster.node_timeout=300", workers=1, servers=1
    )
    host.daemon("worker", MS_NODE_ID=name).says("spare")
    run.status_once(
        lambda status: all(status[key] for key in ("checkpoint", "auc", "slowest")), "figures"
    )
    run.advance(1000)
    url = f"http://me:secret@127.0.0.1:{http_port(run['scheduler'])}/"
    page = rendered(url)
    assert page.count('<polyline class="curve"') == 3 and " left</span>" in page
    assert html.escape(name, quote=False) in page and "<img" not in page
    assert ">slowest<" in page and "out of date" not in page and "NaN" not in page
    run["pserver-0"].popen.send_signal(signal.SIGSTOP)
    until(lambda: "Waiting for pserver-0" in rendered(url), "the notice")
    run["pserver-0"].popen.send_signal(signal.SIGCONT)
    step = run.stop()["steps"]
    assert "stopped by SIGTERM" in rendered((host.folder / "out/report.html").as_uri())
    host.run("worker", run.job, *sets(f"trainer.epochs={step // 32 + 1}"), "--output=out")
    page = rendered((host.folder / "out/report.html").as_uri())
    assert f"Evaluation AUC</dt><dd>{host.summary()['eval']['auc']:.4f}<" in page


def test_docker_compose_accepts_the_file_with_each_profile():
    def services(*profile):
        command = "docker-compose", "-f", ROOT / "deploy/compose.yaml", *profile, "config"
        return yaml.safe_load(subprocess.check_output(command, timeout=120))["services"]

    assert services()["worker"]["environment"]["MS_ROLE"] == "MS_WORKER"
    assert "grafana" in services("--profile", "monitoring")
    assert services("--profile", "gpu")["gpu-worker"]["build"]["target"] == "cuda"
    assert services("--profile", "serve")["serve"]["command"][:2] == ["worker", "serve"]
