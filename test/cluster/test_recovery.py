"""Daemons are killed, frozen and replaced, and the job ends as if they had not been."""

import ctypes
import os
import signal
import subprocess

import pytest
from endless import STRATEGIES, Endless, finish
from harness import ENDLESS, sets, until
from test_faults import SOON, stuck_work

concurrent = pytest.mark.concurrent


def start_scheduler_again(run):
    run.daemons["scheduler"] = run.host.daemon("ms-sched", *run.arguments)
    return run["scheduler"]


@concurrent
@pytest.mark.parametrize("mode", STRATEGIES)
def test_a_worker_s_lanes_go_to_a_spare_or_to_its_replacement(host, mode):
    run = Endless(host, mode)
    spare = host.daemon("worker").says("as a spare")
    lanes = run.working()["worker-0"]["lanes"]
    run.kill("worker-0")
    run["scheduler"].says("recovered at")
    assert {node["pid"]: node["lanes"] for node in run.working().values()}[spare.pid] == lanes
    run.kill("worker-1")
    run.status_once(lambda status: status["waiting_for"] == "1 of 2 workers", "the wait")
    host.daemon("worker")
    summary = run.check()
    assert (summary["recoveries"], summary["steps_redone"]) == (2, 2)
    assert "returns to" not in run["scheduler"].log


@concurrent
@pytest.mark.parametrize("mode", STRATEGIES)
def test_a_replica_takes_over_and_the_lost_copies_are_made_again(host, mode):
    run = Endless(host, mode, "cluster.replication_factor=2", servers=3)
    run.kill("pserver-0")
    run["scheduler"].says("copies of shards are whole")
    assert [node["shards"] for node in run.working().values() if node["shards"]] == [256, 256]
    run.kill("pserver-1")
    run["scheduler"].says("with 2 workers and 1 pserver")
    summary = run.check()
    assert (summary["recoveries"], summary["steps_redone"]) == (2, 2)
    assert "returns to" not in run["scheduler"].log


def test_workers_that_host_shards_keep_copies_too(host):
    run = Endless(host, "collective", "cluster.replication_factor=2", workers=3, servers=0)
    run.kill("worker-0")
    host.daemon("worker")
    run["scheduler"].says("copies of shards are whole")
    assert run.check()["steps_redone"] == 1


def test_a_newcomer_gets_its_state_through_the_hierarchy(host):
    groups = "strategy={hierachical_allreduce: true, hierachical_allreduce_inter_ranks: 2}"
    run = Endless(host, "collective", groups, workers=4, servers=1)
    run.kill("worker-0")
    host.daemon("worker")
    run["scheduler"].says("recovered at")
    assert run.check()["steps_redone"] == 1


@concurrent
@pytest.mark.parametrize("mode", STRATEGIES)
@pytest.mark.parametrize("saves", [True, False])
def test_the_loss_of_an_only_copy_takes_the_whole_job_back(host, mode, saves):
    run = Endless(host, mode, *["checkpoint.every_steps=20"] * saves)
    run.status_once(lambda status: status["checkpoint"] or not saves, "a checkpoint")
    run.kill("pserver-1")
    host.daemon("pserver")
    run["scheduler"].says("the whole job returns to " + ("checkpoint" if saves else "its start"))
    assert run.check()["recoveries"] == 1


@concurrent
@pytest.mark.parametrize("mode", STRATEGIES)
def test_training_goes_on_without_the_scheduler_which_then_takes_the_job_back(host, mode):
    run = Endless(host, mode, "checkpoint.every_steps=5")
    step = run.advance()["step"]
    run.kill("scheduler")
    run["worker-0"].says("lost the scheduler")
    scheduler = start_scheduler_again(run).says("going on at step")
    assert int(scheduler.log.split("going on at step ")[1].split()[0].replace(",", "")) > step + 10
    assert run.check()["recoveries"] == 1
    assert "checkpoint step" not in scheduler.log.partition("going on at")[0]


@concurrent
@pytest.mark.parametrize("name", ["worker-1", "pserver-0", "scheduler"])
def test_a_frozen_daemon_is_fenced_and_rejoins(host, name):
    run = Endless(
        host, "sync", "cluster={node_timeout: 3, replication_factor: 2}", "strategy.elastic=true"
    )
    run[name].popen.send_signal(signal.SIGSTOP)
    if name == "scheduler":
        run["worker-0"].says("lost the scheduler")
    else:
        run["scheduler"].says("recovered at")
        assert name not in run.working()
    run[name].popen.send_signal(signal.SIGCONT)
    run["scheduler"].says("is back")
    until(lambda: len(run.working()) == 4, "all four nodes")
    run.check()
    assert "returns to" not in run["scheduler"].log


@pytest.mark.unsanitized
def test_a_stuck_worker_is_dismissed(host):
    run = Endless(
        host, "sync", "cluster.progress_timeout=2", "strategy.elastic=true", "trainer.thread_num=1"
    )
    with stuck_work(run["worker-1"].pid):
        run["scheduler"].says("recovered at")
    run["worker-1"].ends(1, "is stuck")
    run.check()


@pytest.mark.parametrize("mode", STRATEGIES)
def test_after_the_loss_of_everything_the_same_command_resumes(host, mode):
    run = Endless(host, mode, "checkpoint.every_seconds=0.1")
    run.status_once(lambda status: status["checkpoint"], "a checkpoint")
    for name in run.daemons:
        run.kill(name)
    run.daemons = host.cluster(*run.arguments[:-2])
    run["scheduler"].says("resuming from checkpoint")
    assert run.check()["recoveries"] == 1


@pytest.mark.parametrize("mode", STRATEGIES)
def test_a_job_that_cannot_recover_in_time_saves_what_it_has(host, mode):
    run = Endless(host, mode, "cluster.recovery_timeout=1")
    run.kill("worker-1")
    for name in ("scheduler", "worker-0", "pserver-0"):
        run[name].ends(1, "gave up after 1 s of waiting for 1 of 2 workers", within=SOON)
    assert host.summary()["node"] == "worker-1"
    finish(host, run.job, host.summary()["steps"], mode)


@pytest.mark.unsanitized
def test_three_failures_at_one_step_end_the_job(host):
    """Each pserver dies as it begins to save the model."""
    job = host.write_job(checkpoint={"at_end": False})
    scheduler = host.daemon("ms-sched", job, "--output", "out")
    host.daemon("worker")
    for _ in range(3):
        server = host.daemon("pserver", LD_PRELOAD=host.programs.parent / "test/libdie_on_save.so")
        server.ends(-signal.SIGKILL)
    scheduler.ends(1, "failed 3 times at step 65")


def test_a_scheduler_that_cannot_start_leaves_a_running_job_alone(host):
    run = Endless(host)
    run.kill("scheduler")
    host.daemon("ms-sched", "typo.yaml", "--output=out").ends(2, "typo.yaml")
    start_scheduler_again(run).says("going on at step")


def test_a_scheduler_that_is_stopped_as_it_returns_takes_the_job_back_and_saves_it(host):
    run = Endless(host)
    run.kill("scheduler")
    start_scheduler_again(run).says("is back")
    assert run.stop()["steps"] > 0


def test_a_scheduler_that_finds_no_worker_says_that_it_saved_nothing(host):
    run = Endless(host, "sync", "cluster.node_timeout=2")
    for name in ("scheduler", "worker-0", "worker-1"):
        run.kill(name)
    start_scheduler_again(run).says("is back").popen.terminate()
    run["scheduler"].ends(-signal.SIGTERM, "with no worker, nothing since the last checkpoint")


def test_a_worker_that_cannot_see_the_output_folder_is_never_asked_to_save(host):
    def hide_output():
        libc = ctypes.CDLL(None)
        assert libc.unshare(0x20000) == 0  # A mount namespace of its own, which shares nothing.
        assert libc.mount(b"", b"/", b"", 0x44000, None) == 0
        assert libc.mount(b"none", bytes(host.folder / "out"), b"tmpfs", 0, None) == 0

    run = Endless(host, "collective", "strategy.elastic=true", workers=1, servers=1)
    try:
        variables = {"MS_ROLE": "MS_WORKER", **host.variables}
        host.start("worker", variables=variables, preexec_fn=hide_output).says("training")
    except subprocess.SubprocessError:
        pytest.skip("a mount namespace needs root")
    run.advance()
    run.kill("worker-0")
    run["scheduler"].says("recovered at")
    host.daemon("worker").says("training")
    run.check()


def test_missing_data_is_named_after_a_crash_too(host):
    run = Endless(host)
    for name in run.daemons:
        run.kill(name)
    (host.folder / "train.csv").unlink()
    host.cluster(*run.arguments[:-2])["scheduler"].ends(2, "train.csv", within=SOON)


def test_a_stray_daemon_of_an_earlier_job_cannot_join(host):
    run = Endless(host)
    run.kill("scheduler")
    scheduler = host.daemon("ms-sched", run.job, "--output", "other")
    for name in ("worker-0", "pserver-1"):
        run[name].ends(1, "belongs to an earlier job")
    assert "joined" not in scheduler.log


def test_a_replacement_with_other_data_is_turned_away_and_the_job_waits(host):
    run = Endless(host)
    run.kill("worker-0")
    host.daemon("worker", *sets("data.train=test.csv")).ends(2, "data differ")
    swapped = (host.folder / "train.csv").read_text().replace("\n0,", "\n1,")
    (host.folder / "swapped.csv").write_text(swapped)
    host.daemon("worker", *sets("data.train=swapped.csv")).ends(2, "with other contents")
    host.daemon("worker", *sets("data.train=typo.csv")).ends(2, "typo.csv")
    host.daemon("worker")
    run.check()


def test_launch_starts_again_what_dies_or_freezes_and_saves_on_ctrl_c(host):
    job = host.write_job(cluster={"node_timeout": 2}, checkpoint={"every_steps": 50})
    arguments = ["launch", job, *ENDLESS, "--workers=2", "--output=out"]
    launch = host.start("ms-sched", *arguments, variables=host.variables, start_new_session=True)
    blows = {"worker-0": signal.SIGKILL, "pserver-0": signal.SIGSTOP, "scheduler": signal.SIGKILL}
    for count, (name, blow) in enumerate(blows.items(), 1):
        pids = {node["name"]: node["pid"] for node in host.await_training()["nodes"]}
        with open(f"/proc/{launch.pid}/task/{launch.pid}/children") as children:
            (pids["scheduler"],) = set(map(int, children.read().split())) - set(pids.values())
        os.kill(pids[name], blow)
        until(
            lambda n=count: (s := host.status()).get("recoveries") == n
            and s["state"] == "training",
            "recovery",
        )
    host.await_training()
    os.killpg(launch.pid, signal.SIGINT)
    launch.ends(-signal.SIGINT, "the same command resumes from step")
    finish(host, job, host.summary()["steps"])


@pytest.mark.parametrize(("workers", "servers"), [(1, 0), (3, 1)])
def test_gpu_workers_are_replaced(host, workers, servers):
    host.use_stand_in()
    run = Endless(host, "collective", "checkpoint.every_steps=4", workers=workers, servers=servers)
    run.status_once(lambda status: status["checkpoint"], "a checkpoint")
    run.kill("worker-0")
    host.daemon("worker")
    run["scheduler"].says("recovered at")
    assert ("returns to" in run["scheduler"].log) == (workers == 1)
    summary = run.check(workers=workers, servers=servers)
    epochs = sets(f"trainer.epochs={summary['examples'] // 2000}")
    calm = host.train(run.job, *epochs, workers=workers, servers=servers)
    assert summary["model_digest"] == calm["model_digest"]
