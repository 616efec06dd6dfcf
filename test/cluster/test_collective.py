"""Collective mode on CPUs: the one-process model on any cluster, and each field's effect."""

import signal

import pytest
from harness import ENDLESS, clicks, sets, shared
from test_faults import SOON, stuck_work

STEPS = 50
PARAMETERS = 7  # The dense ones of the job.
SIZES = ((0, 0), (2, 0), (2, 1))  # Workers and pservers. The first is one process.


def collective_job(host, **strategy):
    return host.write_job(
        strategy={"mode": "collective", **strategy},
        trainer={"lanes": 5},
        model={"hidden": [600, 40]},
    )


def groups_of(size):
    prefix = "strategy.hierachical_allreduce"
    return sets(f"{prefix}=true", f"{prefix}_inter_ranks={size}")


def counters(host, *changes, workers=2):
    """Each worker's counters, once the changes are seen to leave the model alone."""
    job = collective_job(host)
    result = host.train(job, *changes, workers=workers, servers=0)
    assert result["model_digest"] == host.train(job)["model_digest"]
    return list(result["counters"].values())


@pytest.mark.concurrent
@pytest.mark.parametrize(
    ("workers", "servers", "arguments"),
    [
        (1, 0, sets("trainer.thread_num=3")),
        (2, 0, sets("trainer.thread_num=2", "data.in_memory=true")),
        (3, 2, sets("strategy.nccl_comm_num=3", "strategy.sync_nccl_allreduce=false")),
        (4, 0, groups_of(2) + sets("strategy.enable_backward_optimizer_op_deps=false")),
        (3, 1, groups_of(3)),
        (7, 0, []),
        (2, 1, sets("parameters=[{name: hidden1.*, home: pservers}]")),
        (3, 0, sets("parameters=[{name: '*.bias', home: pservers}]")),
        (2, 2, sets("strategy.mode=ps", "parameters=[{name: hidden2.*, home: workers}]")),
    ],
)
def test_the_cluster_does_not_change_the_model(host, workers, servers, arguments):
    job = collective_job(host)
    expected = host.train(job, *sets("strategy.mode=ps"))
    result = host.train(job, *arguments, workers=workers, servers=servers)
    for key in ("model_digest", "eval", "examples", "table_rows"):
        assert result[key] == expected[key]


def test_a_model_with_no_tables_or_only_tables(host):
    for features, layers in (
        ({"sparse": []}, [{"type": "dense"}]),
        ({"dense": []}, [{"type": "embedding", "dim": 1, "combine": "sum"}]),
    ):
        job = host.write_job(strategy={"mode": None}, data=features, model={"layers": layers})
        digests = {host.train(job, workers=w, servers=s)["model_digest"] for w, s in SIZES}
        assert len(digests) == 1


def test_bad_rows_and_empty_batches_count_as_in_one_process(host):
    job = collective_job(host, enable_backward_optimizer_op_deps=False)
    host.write_rows("train.csv", [r if n % 50 else ["?"] for n, r in enumerate(clicks(162))])
    for rest in ([], sets("data.in_memory=true")):
        arguments = sets("data.max_bad_rows=4") + rest
        results = [host.train(job, *arguments, workers=w, servers=s) for w, s in SIZES]
        assert {(r["examples"], r["bad_rows"]) for r in results} == {(316, 4)}
        assert len({r["model_digest"] for r in results}) == 1


@pytest.mark.effect_of("mode")
def test_home_decides_what_is_allreduced(host):
    home = sets("parameters=[{name: hidden1.*, home: pservers}]")
    assert counters(host, *home)[0]["allreduces"] == STEPS * (1 + PARAMETERS - 2)


@pytest.mark.effect_of("fuse_all_reduce_ops", "fuse_broadcast_ops")
def test_fusing_makes_fewer_collectives(host):
    plain = counters(host, *sets("strategy.fuse_broadcast_ops=false"))[0]
    assert (plain["allreduces"], plain["broadcasts"]) == (STEPS * (1 + PARAMETERS), PARAMETERS)
    fuse = sets("strategy.fuse_all_reduce_ops=true")
    fused = counters(host, *fuse)[0]
    assert (fused["allreduces"], fused["broadcasts"]) == (STEPS * 2, 1)
    small = counters(host, *fuse, *sets("strategy.fuse_grad_size_in_MB=0.1"))[0]
    assert fused["allreduces"] < small["allreduces"] < plain["allreduces"]


@pytest.mark.effect_of("nccl_comm_num")
def test_every_communicator_carries_bytes(host):
    for worker in counters(host, *sets("strategy.nccl_comm_num=3")):
        assert all(worker[f"communicator_{n}_bytes"] > 0 for n in range(3))


@pytest.mark.effect_of("hierachical_allreduce", "hierachical_allreduce_inter_ranks")
def test_only_leaders_cross_groups(host):
    crossing = [w["bytes_across_groups"] > 0 for w in counters(host, *groups_of(2), workers=4)]
    assert crossing == [True, False, True, False]


@pytest.mark.effect_of("enable_backward_optimizer_op_deps")
def test_updates_can_start_before_the_backward_pass_ends(host):
    assert "early_updates" not in counters(host)[0]
    early = counters(host, *sets("strategy.enable_backward_optimizer_op_deps=false"))[0]
    assert early["early_updates"] == STEPS


def test_what_a_cluster_leaves_unused_is_logged(host):
    job = collective_job(host, nccl_comm_num=2)
    changes = sets("trainer={lanes: 1, tf32: true, host_tables: true}")
    log = host.start("ms-sched", "launch", job, *changes, "--workers=3").ends().log
    for what in ("2 workers", "trainer.tf32", "trainer.host_tables", "strategy.nccl_comm_num"):
        assert f"unused: {what}, as " in log


@pytest.mark.parametrize("line", [100, 700, 1300, 1900])
def test_one_rank_s_bad_row_is_not_taken_for_its_loss(host, line):
    job, rows = collective_job(host), clicks(2000)
    host.write_rows("train.csv", [*rows[: line - 2], ["?"], *rows[line - 2 :]])
    for daemon in host.cluster(job, *sets("trainer.shuffle=false"), workers=3, servers=0).values():
        daemon.ends(2, f"train.csv:{line}")


def test_a_group_size_must_divide_the_workers(host):
    job, cause = collective_job(host), "is 2, which does not divide the 3 workers"
    for daemon in host.cluster(job, *groups_of(2), workers=3, servers=0).values():
        daemon.ends(2, cause)
    host.start("ms-sched", "check", job, *groups_of(2), "--workers=3").ends(2, cause)


def test_a_model_starts_and_is_evaluated_again_on_any_cluster(host):
    job = collective_job(host)
    first = host.train(job, workers=3, servers=0)
    start = sets(f"trainer.init_from={first['model']}", "optimizer.learning_rate=0")
    assert host.train(job, *start, workers=2, servers=1)["eval"] == first["eval"]
    output = first["model"].parent
    again = sets("data.eval=[test.csv, test.csv]", "parameters=[{name: deep.*, home: pservers}]")
    host.run("ms-sched", "launch", job, *again, "--workers=2", "--output", output)
    assert host.summary(output)["eval"]["auc"] == pytest.approx(first["eval"]["auc"])
    assert host.summary(output)["eval"]["examples"] == 1002


def training_cluster(host, device, servers, limit):
    if device == "cuda":
        host.use_stand_in()
    arguments = sets(
        f"trainer.device={device}",
        "trainer.thread_num=1",
        f"cluster.{limit}",
        "cluster.recovery_timeout=0",
    )
    daemons = host.cluster(collective_job(host), *ENDLESS, *arguments, workers=4, servers=servers)
    host.await_training()
    return daemons


@pytest.mark.concurrent
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("blow", "servers"), [(signal.SIGKILL, 1), (signal.SIGSTOP, 0)])
def test_a_lost_rank_ends_the_collective_by_name(host, device, blow, servers):
    daemons = training_cluster(host, device, servers, "node_timeout=4")
    daemons.pop("worker-2").popen.send_signal(blow)
    for daemon in daemons.values():
        last_line = daemon.ends(1, within=SOON).log.splitlines()[-1]
        assert "worker-2" in last_line.partition("error:")[2]
    assert host.summary()["node"] == "worker-2"


@pytest.mark.unsanitized
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_stuck_rank_is_named_and_not_those_that_wait(host, device):
    daemons = training_cluster(host, device, 0, "progress_timeout=3")
    victim = daemons.pop("worker-1")
    with stuck_work(victim.pid):
        for daemon in daemons.values():
            daemon.ends(1, f"error: worker-1 (pid {victim.pid}", within=SOON)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("workers", [1, 2])
def test_a_loss_that_turns_nan_names_the_step(host, device, workers):
    if device == "cuda":
        host.use_stand_in()
    optimizer = sets("optimizer={type: sgd, learning_rate: 1e30}")
    for daemon in host.cluster(
        collective_job(host), *optimizer, workers=workers, servers=0
    ).values():
        daemon.ends(2, "NaN or infinite at step 2;")


@pytest.mark.unsanitized
def test_adult(host):
    shared("data/adult/adult.data")
    job = shared("jobs/adult.yaml")
    expected = host.train(job)["model_digest"]
    for workers, group in ((2, 2), (3, 3), (4, 2)):
        for servers in (0, 2):
            for hierarchy in ([], groups_of(group)):
                arguments = sets("strategy.mode=collective") + hierarchy
                result = host.train(job, *arguments, workers=workers, servers=servers)
                assert result["model_digest"] == expected
