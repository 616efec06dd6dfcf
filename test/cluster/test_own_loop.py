"""Programs with their own loop as the workers of real clusters, whose daemons are really killed."""

import re
import signal

import numpy as np
import pytest
from harness import ROOT, sets, until
from weights import read_model

EXAMPLES = ROOT / "configs/examples"
CALM = []
PRELUDE = """
import os, sys, time, numpy as np, flotilla
from pytest import raises
flotilla.set_ps_context(enable_ps=True)
client = flotilla.Client()
if True:"""
# Its gradients depend on what it pulls, so a step that is lost or doubled changes the digest.
LOOP = """
        table = client.table("t", 4, {"type": "adagrad", "learning_rate": 0.1})
        dense = client.dense("d", None, {"type": "lamb"} if sys.argv[1] == "sync" else "adam",
                             values=np.full(20_000, 1.0 + client.rank))
        count = client.dense("count", 1, {"type": "sgd", "learning_rate": 1})
        while True:
            try:
                while (step := client.step) < 150:
                    ids = np.random.default_rng([step, client.rank]).integers(500, size=32)
                    got = client.pull({table: ids, dense: None})
                    client.push({table: (ids, np.cos(got[table] + got[dense][:4])),
                                 dense: np.sin(got[dense] + got[table].sum()), count: [-1.0]})
                    assert step < 100 or not (client.rank and "FAIL" in os.environ)
                    while "HOLD" in os.environ and not os.path.exists("go"):
                        time.sleep(0.005)
                        if step < 140:
                            break
                break
            except flotilla.Rewound as error:
                print(error)
"""


def launch(host, source, *flags, workers=2, arguments=(), **variables):
    program = host.python(PRELUDE + source)
    output = f"--output=out{len(host.processes)}" if "--output=out" not in flags else None
    words = [
        "launch",
        f"--workers={workers}",
        *flags,
        *filter(None, [output]),
        "--",
        *program,
        *arguments,
    ]
    process = host.start("ms-sched", *words, variables=variables)
    process.output = (output or "=out").partition("=")[2]
    return process


def by_hand(host, source, *changes, servers=2, arguments=(), **variables):
    host.size(2, servers)
    scheduler = "ms-sched", *sets("trainer.own_loop=true", *changes), "--output=out"
    starters = {"scheduler": lambda: host.daemon(*scheduler)}
    for rank in range(servers):
        starters[f"pserver-{rank}"] = lambda r=rank: host.daemon("pserver", MS_NODE_ID=r)
    program = host.python(PRELUDE + source)
    for rank in range(2):
        own = host.variables | variables | {"MS_ROLE": "MS_WORKER", "RANK": rank}
        starters[f"worker-{rank}"] = lambda v=own: host.start(*program, *arguments, variables=v)
    return {name: start() for name, start in starters.items()}, starters


def calm_digest(host):
    if not CALM:
        process = launch(host, LOOP, "--servers=0", arguments=["sync"]).ends()
        CALM.append(host.summary(process.output)["model_digest"])
    return CALM[0]


@pytest.mark.concurrent
@pytest.mark.parametrize("mode", ["collective", "ps"])
def test_the_example_in_cpp_trains_alone_and_on_a_cluster(host, mode):
    program = host.programs.parent / "test/ratings"
    flags = "--workers=2", "--servers=2", "--output=out", *sets(f"strategy.mode={mode}")
    text = host.run(program) + host.run("ms-sched", "launch", *flags, "--", program)
    losses = [float(each) for each in re.findall(r"loss (\S+)", text)]
    assert len(losses) == 3 and max(losses) < 1e-3
    assert (host.summary()["steps"], host.summary()["table_rows"]) == (300, 150)


def test_the_example_in_python_trains(host):
    program = host.python((EXAMPLES / "ratings.py").read_text())
    text = host.run("ms-sched", "launch", "--workers=2", "--output=out", "--", *program)
    assert float(re.search(r"step 300: loss (\S+)", text)[1]) < 0.01


def test_a_step_is_the_mean_of_the_workers_that_have_not_ended(host):
    source = """
        assert client.workers == int(os.environ["WORLD_SIZE"]) == 2 and os.environ["MASTER_PORT"]
        assert client.rank == flotilla.ps_rank_id() == int(os.environ["LOCAL_RANK"])
        sgd = {"type": "sgd", "learning_rate": 1}
        dense = client.dense("d", None, sgd, values=[10.0 + client.rank])
        dense.push([1.0 + 2 * client.rank])
        assert dense.pull() == 8
        if client.rank == 0:
            time.sleep(0.3)
            open("mark", "w")
        client.barrier()
        assert os.path.exists("mark")
        with raises(ValueError, match="all must call the same"):
            client.barrier() if client.rank else client.save()
        if client.rank == 1:
            dense.push([5.0])
            assert dense.pull() == 3
            client.save("saved")
            client.barrier()
            dense.push([100.0])
            client.load("saved")
        client.close()
        time.sleep(1.2)
        print("still here")
    """
    process = launch(host, source, "--servers=2").ends()
    assert process.out.count("still here") == 2
    assert read_model(host.folder / process.output / "model")[0]["d"] == 3


@pytest.mark.parametrize(
    ("victim", "copies"), [("pserver-1", 2), ("pserver-0", 1), ("worker-1", 1), ("scheduler", 1)]
)
def test_a_killed_process_does_not_change_the_model(host, victim, copies):
    changes = f"cluster.replication_factor={copies}", "checkpoint.every_steps=40"
    daemons, starters = by_hand(host, LOOP, *changes, arguments=["sync"], HOLD=1)
    host.await_status(lambda status: status["step"] > 50 and status["checkpoint"])
    daemons.pop(victim).popen.kill()
    host.write("go", "")
    if copies == 1:
        daemons[victim] = starters[victim]()
    for daemon in daemons.values():
        daemon.ends()
    assert host.summary()["recoveries"] == 1
    assert host.summary()["model_digest"] == calm_digest(host)
    assert victim == "pserver-0" or "returned to" not in daemons["worker-0"].out


def test_a_program_is_told_when_steps_are_lost(host):
    daemons, starters = by_hand(host, LOOP, arguments=["sync"], HOLD=1)
    host.await_training()
    daemons["pserver-0"].popen.kill()
    starters["pserver-0"]()
    host.write("go", "")
    for name in "worker-0", "worker-1":
        assert "has returned to its start; go on from step 0" in daemons[name].ends().out
    assert host.summary()["model_digest"] == calm_digest(host)


@pytest.mark.parametrize(("copies", "sync"), [(1, True), (2, True), (2, False)])
def test_a_prefetch_outlasts_a_failover_but_not_a_rewind(host, copies, sync):
    source = f"""
        table = client.table("t", 1, dict(type="sgd", learning_rate={1 + sync}),
                             dict(type="constant", scale=0))
        ids, lag = np.arange(50) + 50 * client.rank, 0
        while True:
            try:
                while (step := client.step) < 150:
                    assert (client.pull({{table: ids}}, prefetched=True)[table] == step - lag).all()
                    if step == 100:
                        table.pull(ids)
                        print("ready")
                        while not os.path.exists("frozen"):
                            time.sleep(0.005)
                    client.prefetch({{table: ids}})
                    print("asked", step)
                    table.push(ids, -np.ones((50, 1)))
                    lag = 1
                break
            except flotilla.Rewound:
                print("rewound")
                lag = 0
    """
    changes = f"cluster.replication_factor={copies}", "strategy.mode=ps", f"strategy.sync={sync}"
    daemons, starters = by_hand(host, source, *changes)
    workers = daemons["worker-0"], daemons["worker-1"]
    until(lambda: all("ready" in worker.out for worker in workers), "step 100")
    daemons["pserver-0"].popen.send_signal(signal.SIGSTOP)
    host.write("frozen", "")
    until(lambda: all("asked 100" in worker.out for worker in workers), "the prefetches")
    daemons["pserver-0"].popen.kill()
    starters["pserver-0"]()
    for worker in workers:
        assert worker.ends().out.count("rewound") == 2 - copies


def test_pushes_find_prefetched_rows_while_a_table_shrinks(host):
    source = """
        table = client.table("t", 1, {"type": "sgd", "learning_rate": 1},
                             {"type": "constant", "scale": 0})
        batches = np.random.default_rng(client.rank).integers(1000, 2000, size=(201, 40))
        for ids, following in zip(batches, batches[1:]):
            rows = client.pull({table: ids}, prefetched=True)[table]
            assert not (rows[:, 0] % ids).any()
            client.prefetch({table: following})
            table.push(ids, -1.0 * ids[:, None])
        client.barrier()
        assert 0 < np.count_nonzero(table.pull(np.arange(1000, 2000), create=False)) < 900
    """
    changes = "strategy.mode=ps", "trainer.shrink_every=10", "tables.t.max_age=1"
    launch(host, source, *sets(*changes)).ends()


def test_asynchronous_pushes_count_once_through_a_failover(host):
    changes = "strategy.mode=ps", "cluster.replication_factor=2", "checkpoint.every_seconds=0.2"
    daemons, _ = by_hand(host, LOOP, *changes, servers=3, arguments=["async"], HOLD=1)
    host.await_training()
    daemons.pop("pserver-1").popen.kill()
    host.write("go", "")
    for daemon in daemons.values():
        daemon.ends()
    assert host.summary()["recoveries"] == 1
    assert read_model(host.folder / "out/model")[0]["count"] == np.float32(300)


def test_an_exception_stops_the_launch_which_then_resumes(host):
    launch(host, LOOP, "--output=out", arguments=["sync"], FAIL=1).ends(
        1, "worker-1 exited with status 1"
    )
    launch(host, LOOP, "--output=out", workers=1, arguments=["sync"]).ends(2, "has 2 workers")
    launch(host, LOOP, "--output=out", "--servers=3", arguments=["sync"]).ends(0, "resuming from")
    assert host.summary()["model_digest"] == calm_digest(host)


def test_a_lost_cluster_or_a_lone_barrier_raises(host):
    source = """
        table = client.table("t", 1)
        table.pull([1])
        if client.rank == 0:
            with raises(flotilla.Error, match=r"barrier\\(\\) waited 1 s for worker-1"):
                client.barrier()
            print("named")
        with raises(flotilla.Error, match="lost the scheduler"):
            while True:
                table.pull([1])
        client.abandon()
    """
    daemons, _ = by_hand(host, source, "cluster={recovery_timeout: 0, progress_timeout: 1.5}")
    until(lambda: daemons["worker-0"].out or daemons["worker-0"].popen.poll(), "the barrier")
    daemons["scheduler"].says("worker-0 is in barrier() after 0 steps, and waits for worker-1")
    daemons["scheduler"].popen.kill()
    daemons["worker-0"].ends(), daemons["worker-1"].ends()


def test_a_failing_exit_leaves_the_job_unfinished(host):
    source = """
        client.table("t", 1).push([1], [[1.0]])
        with raises(flotilla.Error, match="default_client"):
            flotilla.Client()
        sys.exit(int(sys.argv[1]))
    """
    launch(host, source, "--output=out", workers=1, arguments=["3"]).ends(1, "with status 3")
    assert not (host.folder / "out/model").exists()
    launch(host, source, "--output=out", workers=1, arguments=["0"]).ends()
    assert (host.folder / "out/model").exists()


def test_no_pserver_is_blamed_while_a_program_only_pulls(host):
    source = """
        table, began = client.table("t", 1), time.monotonic()
        while client.rank == 0 and time.monotonic() - began < 4:
            table.pull([1], create=False)
        table.push([1], [[1.0]])
        client.barrier()
    """
    launch(host, source, "--output=out", "--set=cluster.progress_timeout=1.5").ends()
    assert host.summary()["recoveries"] == 0


def test_after_a_load_no_worker_has_gone_back(host):
    source = """
        table = client.table("t", 1)
        client.save("saved")
        for _ in range(20 * client.rank):
            table.push([1], [[1.0]])
        client.load("saved")
        assert client.step == 21
    """
    launch(host, source, "--set=strategy.mode=ps").ends()


def test_a_signal_saves_and_reaches_the_programs(host):
    endless, port = LOOP.replace("< 150", "< 1e9"), host.variables["MS_SCHED_PORT"]
    process = launch(host, endless, arguments=["sync"], MS_SCHED_PORT=port)
    host.await_training()
    process.popen.terminate()
    process.ends(-signal.SIGTERM, "flotilla._core.Error: the job was stopped by SIGTERM")
    assert list((host.folder / process.output).glob("checkpoints/step-*"))


def test_what_does_not_fit_together_is_named(host):
    launch(host, "\n    client.table('t', 1 + client.rank).pull([1])").ends(
        2, "this program declares"
    )
    host.start("ms-sched", "launch", "--", "true").ends(1, "call flotilla.set_ps_context")
    host.start("ms-sched", "launch", "--", "no-such-program").ends(1, "not on PATH")
    host.start("ms-sched", "launch", "python", "train.py").ends(2, "put -- before")
    job = host.write_job()
    host.start("ms-sched", "launch", job, "--", "true").ends(2, "data.dense: this does not apply")
    host.start("ms-sched", "launch", "--set=trainer.own_loop=true").ends(2, "needs a program")
    host.start("worker", "--set=trainer.own_loop=true").ends(2, "own_loop")
    assert "each with its own loop" in host.run("ms-sched", "check", "--set=trainer.own_loop=true")
    host.run("ms-sched", "launch", "--", job)
    host.daemon("ms-sched", job)
    program = host.python(PRELUDE + " client.rank")
    variables = host.variables | {"MS_ROLE": "MS_WORKER"}
    host.start(*program, variables=variables).ends(1, "for programs, set trainer.own_loop")
