"""Schedulers that elect a leader through etcd."""

import shutil
import signal
import time

import pytest
from credentials import make_certificates
from endless import Endless, finish
from etcd import Etcd
from harness import free_port, sets, until

QUICK = "cluster.node_timeout=9"


@pytest.fixture
def etcd(host):
    with Etcd(host.folder) as server:
        # The first member is down.
        host.variables = {"MS_ETCD_ENDPOINTS": f"127.0.0.1:{free_port()}, {server.url}/"}
        host.size(1, 1)
        yield server


def stand_by(run, output="out"):
    return run.host.daemon("ms-sched", *run.arguments[:-1], output).says("standing by")


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_standby_finishes_the_job_of_a_leader_that_is_killed(host, etcd, is_shared):
    host.size(2, 1)
    job = host.write_job(
        trainer={"epochs": 300, "lanes": None, "thread_num": 2}, checkpoint={"every_steps": 500}
    )
    output = "out" if is_shared else "elsewhere"
    leader = host.daemon("ms-sched", job, *sets(QUICK), "--output=out").says("leads the job")
    standbys = [
        host.daemon("ms-sched", job, *sets(QUICK), "--output", output).says("standing by")
        for _ in range(2)
    ]
    nodes = [host.daemon(program) for program in ("pserver", "worker", "worker")]
    leader.says("saved checkpoint").popen.kill()
    assert not (host.folder / "out/journal.json").exists()
    for daemon in standbys + nodes:
        daemon.ends()
    assert sorted("finished, under another scheduler" in each.log for each in standbys) == [
        False,
        True,
    ]
    summary = host.summary(output)
    assert (summary["recoveries"], summary["steps_redone"] <= 1) == (1, True)
    assert summary["model_digest"] == host.train(job, *sets("trainer.lanes=4"))["model_digest"]


def test_a_standby_takes_over_what_auto_has_chosen(host, etcd):
    run = Endless(
        host, "sync", "cluster.node_timeout=6", workers=1, servers=1, strategy={"auto": True}
    )
    standby = stand_by(run, "elsewhere")
    run.kill("scheduler")
    standby.says("data:")
    run.advance()
    assert "measuring" not in standby.log and "returns to" not in standby.log
    assert (host.folder / "elsewhere/auto-strategy.yaml").exists()


def test_a_leader_that_thaws_changes_nothing_and_stands_by(host, etcd):
    run = Endless(host, "sync", "cluster.node_timeout=6", workers=1, servers=1)
    old, new = run["scheduler"], stand_by(run)
    old.popen.send_signal(signal.SIGSTOP)
    new.says("data:")
    run.advance()
    old.popen.send_signal(signal.SIGCONT)
    old.says("no longer leads").says("standing by")
    assert host.summary()["status"] == "running"
    run.daemons["scheduler"] = new
    step = run.stop()["steps"]
    old.ends(1, "has ended under another scheduler: the job was stopped by SIGTERM")
    finish(host, run.job, step)


@pytest.mark.parametrize(
    "seconds",
    [
        pytest.param(4, marks=pytest.mark.concurrent),
        pytest.param(30, marks=[pytest.mark.slow, pytest.mark.unsanitized]),
    ],
)
def test_losing_etcd_loses_nothing(host, etcd, seconds):
    run = Endless(host, "sync", QUICK, workers=1, servers=1)
    before = run.advance()["step"]
    etcd.kill()
    run["scheduler"].says("no longer leads")
    time.sleep(seconds)
    etcd.start()
    assert run.advance()["step"] > before
    assert "returns to" not in run["scheduler"].log
    assert run.check()["steps_redone"] <= 1


def test_a_standby_with_another_job_is_refused_unless_its_prefix_is_too(host, etcd):
    job = host.write_job(cluster={"node_timeout": 2})
    host.daemon("ms-sched", job).says("leads the job")
    other = job, *sets("trainer.seed=5")
    host.daemon("ms-sched", *other, MS_ETCD_PREFIX="/flotilla2").says("leads the job")
    host.daemon("ms-sched", *other).ends(2, "runs another job")


def test_a_standby_that_could_not_take_over_says_so_at_once(host, etcd):
    job = host.write_job(cluster={"node_timeout": 2})
    host.daemon("ms-sched", job, MS_SCHED_HOST="0.0.0.0", MS_CLUSTER_TOKEN="a").says("writing to")
    host.variables["MS_CLUSTER_TOKEN"] = "a"
    host.daemon("pserver").says("joined the scheduler at 127.0.0.1")
    host.daemon("ms-sched", job, MS_CLUSTER_TOKEN="b").ends(2, "cannot stand by")
    host.daemon("ms-sched", job, "--output=job.yaml/out").ends(2, "cannot make the folder")
    host.daemon("ms-sched", job, MS_WORKER_NUM=2).ends(2, "or size of cluster")


def test_a_running_job_outlasts_wrong_schedulers_and_an_empty_etcd(host, etcd):
    finished = host.train(host.write_job(), *sets("cluster.node_timeout=1"))["model"].parent
    run = Endless(host, "sync", "cluster.node_timeout=6", workers=1, servers=1)
    etcd.kill()
    shutil.rmtree(host.folder / "etcd")
    etcd.start()
    until(lambda: run["scheduler"].log.count("data:") == 2, "a second term")
    run.kill("scheduler")
    host.daemon("ms-sched", *run.arguments, MS_CLUSTER_TOKEN="wrong").says(
        "another token"
    ).popen.kill()
    other = host.daemon("ms-sched", run.job, *sets("cluster.node_timeout=1"), "--output", finished)
    other.says("holds another job").popen.wait(60)
    run.daemons["scheduler"] = host.daemon("ms-sched", *run.arguments)
    run.check()
    assert "checkpoint step" not in run["scheduler"].log.partition("SIGTERM")[0]


def test_a_journal_whose_nodes_are_gone_leaves_no_trace_in_a_new_folder(host, etcd):
    run = Endless(host, "sync", "cluster.node_timeout=3", workers=1, servers=1)
    for name in run.daemons:
        run.kill(name)
    daemons = host.cluster(*run.arguments[:-2], workers=1, servers=1, output="new")
    assert run.advance()["recoveries"] == 0 and "warning" not in daemons["scheduler"].log


def test_etcd_over_tls_checks_both_ends(host):
    tls = make_certificates(host.folder / "pki")
    own = {name.replace("TLS", "ETCD"): file for name, file in tls.items()}
    with Etcd(host.folder, tls) as server:
        host.variables = {"MS_ETCD_ENDPOINTS": server.url, **own}
        assert host.train(host.write_job(), workers=1)["status"] == "finished"
        foreign = make_certificates(host.folder / "other")["MS_TLS_CA_FILE"]
        host.daemon("worker", MS_ETCD_CA_FILE=foreign).ends(2, "has a certificate that is refused")


def test_a_leader_gives_up_on_an_etcd_that_takes_no_journal(host):
    small = Etcd(host.folder)
    small.command.append("--max-request-bytes=350")
    with small:
        host.variables = {"MS_ETCD_ENDPOINTS": small.url}
        host.size(1, 1)
        leader = host.daemon("ms-sched", host.write_job(), "--set=cluster.node_timeout=6")
        host.daemon("pserver"), host.daemon("worker")
        leader.says("nothing can be stored")


def test_no_wait_for_etcd_is_endless(host):
    host.variables |= {"MS_ETCD_ENDPOINTS": f"127.0.0.1:{free_port()}", "MS_TOPO_TIMEOUT": 0.5}
    for daemon in (host.daemon("ms-sched", host.write_job()), host.daemon("worker")):
        assert "cannot use etcd at" in daemon.ends(1, "gave up after 0.5 s").log.splitlines()[-1]
