"""Workers that hand their dense layers to accelerators give the model of `ps` mode."""

import signal

import pytest
from endless import Endless
from harness import clicks, sets
from nets import BUSY, counted, distance, strategy

HETER = {"mode": "heter"}
ONE_THREAD = sets("trainer.thread_num=1")


@pytest.fixture
def job(host):
    job = host.write_job(
        model={"layers": BUSY},
        optimizer={"type": "momentum", "learning_rate": 0.05},
        trainer={"lanes": 5, "batch_size": 20, "epochs": 1, "device": "cpu"},
    )
    host.write_rows("train.csv", clicks(2003))
    return job


@pytest.mark.concurrent
@pytest.mark.parametrize(("workers", "accelerators", "threads"), [(1, 1, 1), (3, 1, 2), (2, 2, 2)])
def test_it_gives_the_model_of_ps(host, job, workers, accelerators, threads):
    more = sets(f"trainer.thread_num={threads}", "evaluation.every_steps=7")
    ours = host.train(job, *strategy(**HETER), *more, workers=workers, accelerators=accelerators)
    plain = host.train(job, *more)
    assert distance(ours, plain) < 1e-6
    assert ours["eval"] == pytest.approx(plain["eval"], abs=1e-6)
    assert len(counted(ours, "batches")) == len(counted(ours, "ops")) == accelerators
    assert all(counted(ours, "batches"))


@pytest.mark.parametrize(
    "fields",
    [
        {"gradient_merge": True, "gradient_merge_k_step": 3, "gradient_merge_avg": False},
        {"recompute": True, "enable_auto_fusion": True, "lars": True},
        {"amp": True, "amp_loss_scaling": 2**28, "amp_decr_ratio": 0.01},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_it_combines_with_other_strategies(host, job, fields):
    ours = host.train(job, *strategy(**HETER, **fields), workers=2, accelerators=1)
    plain = host.train(job, *strategy(**fields))
    assert distance(ours, plain) < 1e-5
    assert ours.get("skipped_steps") == plain.get("skipped_steps")


def test_weights_of_rows_and_a_model_with_no_table(host):
    job = host.write_job(
        data={"sparse": None, "weight": "price"}, model={"preset": "dnn"}, trainer={"epochs": 1}
    )
    ours = host.train(job, *strategy(**HETER), workers=1, accelerators=1)
    assert distance(ours, host.train(job)) < 1e-6


def test_only_the_accelerator_takes_a_gpu(host, job):
    plain = host.train(job)
    host.use_stand_in()
    ours = host.train(
        job, *strategy(**HETER), *sets("trainer.device=cuda"), workers=2, accelerators=1
    )
    assert distance(ours, plain) < 1e-4 and ours["device"] == "cuda"
    assert sum("on the GPU at" in process.log for process in host.processes) == 1


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize("most", [1, 3])
def test_the_batches_in_flight_are_bounded(host, sync, most):
    fields = strategy(**HETER, sync=sync, heter_in_flight=most)
    ours = host.train(host.write_job(), *fields, *ONE_THREAD, workers=1, accelerators=1)
    assert counted(ours, "most_away") == [most]
    assert ours["examples"] == 4000 and ours["eval"]["auc"] > 0.72


@pytest.mark.concurrent
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_it_survives_the_loss_of_any_process(host, mode):
    run = Endless(host, mode, "cluster.replication_factor=2", accelerators=1, strategy=HETER)
    spare = host.daemon("worker").says("as a spare")
    run.kill("accelerator-0")
    run["scheduler"].says("waiting for 1 of 3 workers (an accelerator is missing)")
    accelerator = host.accelerator()
    assert run.working()["accelerator-0"]["role"] == "accelerator"
    run.kill("worker-0")
    spare.says("training 2 lanes")
    run.kill("pserver-1")
    run.advance()
    host.daemon("pserver")
    run.kill("scheduler")
    run.daemons["scheduler"] = host.daemon("ms-sched", *run.arguments)
    run.advance()
    accelerator.popen.terminate()
    accelerator.ends(-signal.SIGTERM)
    host.accelerator()
    run.advance()
    assert not any("returns to" in process.log for process in host.processes)
    run.check()


def test_a_spare_worker_is_no_accelerator(host):
    run = Endless(host, workers=1, servers=1, accelerators=1, strategy=HETER)
    host.daemon("worker").says("as a spare")
    host.start("ms-sched", "drain", "accelerator-0", variables=host.variables).ends(
        2, "start another"
    )
    run.kill("scheduler")
    run.kill("accelerator-0")
    run.daemons["scheduler"] = host.daemon("ms-sched", *run.arguments).says(
        "accelerator is missing"
    )
    host.accelerator()
    run.check()


def test_launch_starts_accelerators(host, job):
    arguments = "launch", job, *strategy(**HETER), "--workers=2", "--output=out"
    host.start("ms-sched", *arguments).ends(2, "give `launch` --accelerators 1")
    host.start("ms-sched", *arguments, "--accelerators=1").ends(0, "accelerator-0")
    assert "worker_num: 3" in (host.folder / "out/job_info.yaml").read_text()
    host.start("ms-sched", "launch", job, "--accelerators=1").ends(2, "only strategy.mode heter")


@pytest.mark.parametrize(
    ("workers", "accelerators", "message"),
    [(2, 0, "MS_WORKER_KIND=accelerator"), (0, 2, "every worker is an accelerator")],
)
def test_it_needs_both_kinds(host, job, workers, accelerators, message):
    daemons = host.cluster(job, *strategy(**HETER), workers=workers, accelerators=accelerators)
    for daemon in daemons.values():
        daemon.ends(2, message)


def test_a_wrong_kind_is_refused(host, job):
    host.daemon("worker", MS_WORKER_KIND="gpu").ends(2, "set it to cpu or accelerator")
    host.daemon("ms-sched", job)
    host.accelerator().ends(2, "only strategy.mode heter has accelerators")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("strategy={sync: false, async_k_step: 4}", "does not go with async_k_step"),
        ("strategy.sync_batch_norm=true", "takes each lane's batch alone"),
        ("parameters=[{kind: dense, home: workers}]", "none has the home workers"),
        ("trainer.check_nan=true", "check_nan: this does not go with strategy.mode: heter"),
    ],
)
def test_what_does_not_go_with_it_is_refused(host, job, change, message):
    host.start("ms-sched", "check", job, *strategy(**HETER), *sets(change)).ends(2, message)
