"""With no time allowed for recovery, a fault ends every daemon, and each names the cause."""

import ctypes
import os
import resource
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import ENDLESS, sets

pytestmark = pytest.mark.concurrent
SOON = 20  # Less than the default time-outs would take.


def training_cluster(host, *arguments, **cluster):
    daemons = host.cluster(
        host.write_job(cluster=cluster | {"recovery_timeout": 0}), *ENDLESS, *arguments
    )
    host.await_training()
    return daemons


@pytest.mark.parametrize("name", ["worker-1", "pserver-0", "scheduler"])
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=str)
def test_a_lost_daemon_ends_the_job_everywhere(host, name, blow):
    mode = sets(f"strategy.sync={name != 'pserver-0'}")
    daemons = training_cluster(host, *mode, node_timeout=4)
    victim = daemons.pop(name)
    victim.popen.send_signal(blow)
    for daemon in daemons.values():
        last_line = daemon.ends(1, within=SOON).log.splitlines()[-1]
        assert name in last_line.partition("error:")[2]
    if name != "scheduler":
        assert (host.summary()["status"], host.summary()["node"]) == ("failed", name)
    assert not (host.folder / "out/model").exists()

    victim.popen.send_signal(signal.SIGCONT)
    victim.ends(1 if blow == signal.SIGSTOP else -blow, within=SOON)
    if blow == signal.SIGSTOP and name != "scheduler":
        assert host.summary()["node"] == name


@contextmanager
def stuck_work(pid, name="work"):
    """Stops the one thread of our child that does its work. Its heartbeats go on."""
    seize, interrupt, detach, all_threads = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    tasks = Path(f"/proc/{pid}/task").iterdir()
    thread = next(int(task.name) for task in tasks if (task / "comm").read_text() == name + "\n")
    if ptrace(seize, thread, 0, 0) != 0:
        pytest.skip("this host does not allow ptrace")
    ptrace(interrupt, thread, 0, 0)
    os.waitpid(thread, all_threads)
    try:
        yield
    finally:
        if ptrace(detach, thread, 0, 0) != 0:
            os.waitpid(thread, all_threads)


@pytest.mark.parametrize("name", ["worker-1", "pserver-1"])
@pytest.mark.parametrize("sync", [True, False])
def test_a_daemon_that_beats_but_is_stuck_is_named(host, name, sync):
    """An asynchronous worker that sticks holds nobody else up."""
    mode = sets(f"strategy.sync={sync}", "trainer.thread_num=1")
    daemons = training_cluster(host, *mode, progress_timeout=3)
    victim = daemons.pop(name)
    with stuck_work(victim.pid, "work" if "worker" in name else "shards"):
        for daemon in daemons.values():
            daemon.ends(1, f"error: {name} (pid {victim.pid}", within=SOON)
    victim.ends(1, "is stuck", within=SOON)
    assert host.summary()["node"] == name


def test_a_pserver_that_sticks_while_nobody_asks_it_is_named(host):
    """So it need not be told from the healthy ones that hold a step's answers back for its sake."""
    host.size(1, 1)
    scheduler = host.daemon("ms-sched", host.write_job(cluster={"progress_timeout": 2}), *ENDLESS)
    for program in ("worker", "pserver"):
        host.daemon(program)
    host.await_training()
    spare = host.daemon("pserver", MS_NODE_ID="spare").says("listening")
    time.sleep(0.5)
    with stuck_work(spare.pid, "shards"):
        scheduler.says("is stuck")
    spare.ends(1, "is stuck", within=SOON)


@pytest.mark.unsanitized
def test_a_long_evaluation_is_not_taken_for_a_stuck_one(host):
    job = host.write_job(data={"eval": ["train.csv"] * 150}, cluster={"progress_timeout": 0.95})
    assert host.train(job, workers=1)["eval"]["examples"] == 300_000


@pytest.mark.parametrize("sync", [True, False])
def test_a_loss_that_turns_nan_names_the_step(host, sync):
    job = host.write_job(strategy={"sync": sync}, optimizer={"type": "sgd", "learning_rate": 1e30})
    for daemon in host.cluster(job).values():
        daemon.ends(2, "NaN or infinite at step")
    assert "NaN" in host.summary()["error"]
    assert not (host.folder / "out/model").exists()


def test_a_storage_error_is_named_and_may_pass(host):
    job = host.write_job(model={"embedding_dim": 256})
    scheduler, worker = host.daemon("ms-sched", job, "--output", "out"), host.daemon("worker")
    server = host.start(
        "pserver",
        variables={"MS_ROLE": "MS_PSERVER", **host.variables},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    for daemon in (scheduler, worker, server):
        daemon.ends(1, "safetensors: File too large")
    assert not (host.folder / "out/model").exists()
    host.run("worker", job, "--output", "out")
    assert host.summary()["status"] == "finished"
