"""Nodes join and leave a job that is running."""

import signal

import pytest
from endless import STRATEGIES, Endless
from harness import sets, until


def drain(host, name):
    return host.start("ms-sched", "drain", name, variables=host.variables)


@pytest.mark.concurrent
@pytest.mark.parametrize("mode", STRATEGIES)
@pytest.mark.effect_of("elastic")
def test_a_cluster_grows_to_5_and_3_and_shrinks_to_1_and_1(host, mode):
    run = Endless(host, mode, "strategy.elastic=true")
    for program, rank in ("worker", 2), ("worker", 3), ("worker", 4), ("pserver", 2):
        run.daemons[f"{program}-{rank}"] = host.daemon(program, MS_NODE_ID=rank, MS_WORKER_NUM=9)
    nodes = until(lambda: len(working := run.working()) == 8 and working, "all to work")
    assert sorted(node["shards"] for node in nodes.values() if node["shards"]) == [85, 85, 86]
    assert sorted(lane for node in nodes.values() for lane in node["lanes"]) == [0, 1, 2, 3]
    for name in ("worker-0", "pserver-0", "worker-1"):
        drain(host, name).ends(0, f"{name} has left")
        run[name].ends(0, "handed over")
    for name in ("worker-2", "worker-3", "pserver-1"):
        run[name].popen.terminate()
    for name in ("worker-2", "worker-3", "pserver-1"):
        run[name].ends(-signal.SIGTERM, "handed over")
    assert sorted(run.working()) == ["pserver-2", "worker-4"]
    drain(host, "pserver-2").ends(2, "the job needs 1 pserver")
    summary = run.check()
    assert (summary["recoveries"], summary["steps_redone"]) == (0, 0)


def test_workers_that_host_shards_hand_those_over_too(host):
    run = Endless(host, "collective", "strategy.elastic=true", workers=1, servers=0)
    host.daemon("worker", MS_NODE_ID=1)
    until(lambda: len(run.working()) == 2, "both to work")
    drain(host, "worker-0").ends()
    assert run.working()["worker-1"]["shards"] == 256
    assert run.check()["steps_redone"] == 0


def test_the_number_of_workers_stays_within_its_bounds(host):
    run = Endless(host, "sync", "strategy.elastic=true", "cluster={min_workers: 2, max_workers: 3}")
    third = host.daemon("worker").says("training")
    spare = host.daemon("worker").says("as a spare")
    for process in (spare, third):
        process.popen.kill()
    run["scheduler"].says("recovered at")
    drain(host, "worker-1").ends(2, "the job needs 2 workers")
    drain(host, "wroker-1").ends(2, "did you mean 'worker-1'")
    run.kill("worker-1")
    run.status_once(lambda status: status["waiting_for"] == "1 of 2 workers", "the wait")


@pytest.mark.parametrize("mode", STRATEGIES)
@pytest.mark.parametrize("program", ["worker", "pserver"])
def test_a_node_with_no_successor_leaves_its_work_in_a_checkpoint(host, mode, program):
    run = Endless(host, mode, workers=1, servers=1)
    drain(host, f"{program}-0").ends(2, "as it is not elastic")
    run[f"{program}-0"].popen.terminate()
    run[f"{program}-0"].ends(-signal.SIGTERM, "handed over")
    needs_none = program == "worker" and mode != "collective"
    assert (host.status()["checkpoint"] == "") == needs_none
    host.daemon(program)
    assert run.check()["steps_redone"] == 0
    assert "its start" not in run["scheduler"].log


def test_a_fixed_cluster_is_not_drained_below_its_size(host):
    Endless(host, "sync", "cluster.replication_factor=2")
    drain(host, "pserver-1").ends(2, "the job needs 2 pservers")


def test_max_workers_sets_the_lanes(host):
    job = host.write_job(strategy={"elastic": True}, trainer={"lanes": None, "thread_num": 2})
    most = sets("cluster.max_workers=5")
    assert "10 lanes" in host.run("ms-sched", "check", job, *most, "--workers=2")
    assert "10 lanes" in host.cluster(job, *most)["scheduler"].ends().log


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (["cluster.min_workers=2"], "set strategy.elastic: true"),
        (["strategy.elastic=true", "cluster={min_workers: 3, max_workers: 2}"], "more than"),
        (["strategy.elastic=true", "cluster.max_workers=1"], "starts with 2 workers"),
        (["cluster.replication_factor=0"], "out of range"),
        (["checkpoint.keep_last=0"], "out of range"),
    ],
)
def test_settings_that_cannot_hold_are_refused(host, changes, words):
    host.start("ms-sched", "check", host.write_job(), *sets(*changes), "--workers=2").ends(2, words)


@pytest.mark.parametrize("returns", [True, False])
def test_a_node_that_is_to_leave_gives_the_scheduler_time_to_return(host, returns):
    run = Endless(
        host, "sync", "strategy.elastic=true", f"cluster.node_timeout={30 if returns else 3}"
    )
    run.kill("scheduler")
    for name in ("worker-0", "pserver-0"):
        run[name].says("lost the scheduler").popen.terminate()
    run["worker-0"].ends(-signal.SIGTERM)
    run["pserver-0"].says("once the scheduler is back")
    if not returns:
        run["pserver-0"].ends(-signal.SIGTERM, "could save nothing")
        return
    run.daemons["scheduler"] = host.daemon("ms-sched", *run.arguments)
    run["pserver-0"].ends(-signal.SIGTERM, "handed over")
    run.check()
    assert "returns to" not in run["scheduler"].log


def test_a_node_whose_state_cannot_be_saved_says_so_as_it_leaves(host):
    run = Endless(host, workers=1, servers=1)
    (host.folder / "out/checkpoints").write_text("a file, where the folder should be")
    run["pserver-0"].popen.terminate()
    run["pserver-0"].ends(-signal.SIGTERM, "could not be saved, so the job will return")


def test_drain_fails_if_the_node_dies_before_it_has_handed_over(host):
    run = Endless(host, "sync", "strategy.elastic=true")
    run["pserver-0"].popen.send_signal(signal.SIGSTOP)
    asker = drain(host, "pserver-0")
    run["scheduler"].says("is to leave")
    run.kill("pserver-0")
    asker.ends(1, "pserver-0 has not handed its work over")
