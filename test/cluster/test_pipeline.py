"""Pipelines give the unsplit model, on any cut and through any loss."""

import re
import signal

import pytest
from endless import Endless
from harness import clicks, sets
from nets import BUSY, UNMIXED, counted, distance, strategy

ROUNDING = 2e-5
SMALL = [
    {"name": "vectors", "type": "embedding", "dim": 4},
    {"name": "x", "type": "concat", "input": ["vectors", "dense_input"]},
    {"name": "a", "type": "dense", "units": 9},
    {"name": "b", "type": "dense", "units": 9},
    {"name": "output", "type": "dense"},
]


def staged(layers, **stages):
    return [x | {"stage": stages[x["name"]]} if x.get("name") in stages else x for x in layers]


def pipeline(micro=7, **fields):
    return strategy(mode="pipeline", pipeline_micro_batch=micro, **fields)


def write_job(host, layers=UNMIXED, **sections):
    """Twenty steps or fewer, of which the last is short."""
    trainer = {"lanes": 2, "batch_size": 100, "epochs": 1, "device": "cpu"}
    job = host.write_job(
        **{
            "strategy": {"mode": "collective", "sync": None},
            "model": {"layers": layers},
            "optimizer": {"type": "momentum", "learning_rate": 0.05},
            "trainer": trainer,
        }
        | sections
    )
    host.write_rows("train.csv", clicks(2003))
    return job


def assert_alike(ours, plain):
    assert distance(ours, plain) < ROUNDING
    for key in "steps", "examples", "bad_rows", "table_rows":
        assert ours[key] == plain[key]
    assert ours["eval"] == pytest.approx(plain["eval"], abs=1e-3)


@pytest.mark.concurrent
@pytest.mark.parametrize(("workers", "stages", "servers"), [(2, 2, 1), (3, 3, 0), (4, 2, 2)])
def test_stages_give_the_unsplit_model(host, workers, stages, servers):
    job = write_job(host)
    ours = host.train(job, *pipeline(pipeline_stages=stages), workers=workers, servers=servers)
    assert_alike(ours, host.train(job))
    held = dict(zip(counted(ours, "stage"), counted(ours, "most_micro_batches"), strict=True))
    assert held == {stage: stages - stage for stage in range(stages)}
    assert bool(counted(ours, "allreduces")) == (workers > stages)


def test_a_skip_connection_passes_through_a_stage(host):
    job = write_job(host, staged(UNMIXED, image=1, norm=2, large=3))
    assert_alike(host.train(job, *pipeline(), workers=4), host.train(job))
    log = next(process.log for process in host.processes if "stage 0:" in process.log)
    assert "stage 0: vectors, x, spread, with" in log
    assert "stage 1: image, relu5, depthwise, with 320 B of dense weights; it passes on 265" in log


def test_a_stage_may_have_no_dense_parameter(host):
    job = write_job(host, SMALL)
    ours = host.train(job, *pipeline(pipeline_cuts=["x", "a"]), workers=3)
    assert_alike(ours, host.train(job))
    assert any("stage 1: x, with 0 B" in process.log for process in host.processes)


@pytest.mark.effect_of("pipeline")
def test_one_process_takes_micro_batches_and_the_whole_model(host):
    job = write_job(host, staged(UNMIXED, large=1))
    ours, plain = host.train(job, *strategy(pipeline=True, pipeline_micro_batch=5)), host.train(job)
    assert_alike(ours, plain)
    assert counted(ours, "activation_bytes")[0] < counted(plain, "activation_bytes")[0] / 3


@pytest.mark.parametrize("name", ["gpipe", "F-then-B"])
@pytest.mark.effect_of("pipeline_micro_batch")
def test_gpipe_holds_every_micro_batch(host, name):
    job = write_job(host)
    fields = pipeline(pipeline_configs={"schedule_mode": name})
    ours = host.train(job, *fields, *sets("trainer.thread_num=1"), workers=2)
    assert_alike(ours, host.train(job))
    assert counted(ours, "most_micro_batches") == [14, 14]


@pytest.mark.parametrize(
    "fields",
    [
        {"recompute": True, "enable_inplace": True, "enable_auto_fusion": True},
        {"recompute": True, "recompute_checkpoints": ["spread", "large"]},
        {"gradient_merge": True, "gradient_merge_k_step": 3, "num_threads": 2},
        {"gradient_merge": True, "gradient_merge_k_step": 3, "gradient_merge_avg": False},
        {"fuse_all_reduce_ops": True, "enable_backward_optimizer_op_deps": False},
        {"lars": True},
    ],
    ids=lambda fields: "+".join(fields),
)
def test_it_combines_with_other_strategies(host, fields):
    job = write_job(host, staged(UNMIXED, norm=1))
    ours = host.train(job, *pipeline(**fields), workers=4)
    assert_alike(ours, host.train(job, *strategy(**fields)))


@pytest.mark.concurrent
def test_threads_take_their_lanes_through_every_stage(host):
    job = write_job(host)
    more = sets("trainer={lanes: 3, thread_num: 2}", "evaluation.every_steps=4")
    assert_alike(host.train(job, *more, *pipeline(), workers=2), host.train(job, *more))


def test_an_overflow_in_any_stage_skips_the_step_in_all(host):
    job = write_job(host, staged(UNMIXED, norm=1))
    fields = {"amp": True, "amp_loss_scaling": 2**28, "amp_decr_ratio": 0.1}
    fields |= {"amp_decr_every_n_nan_or_inf": 1}
    ours, plain = (
        host.train(job, *pipeline(**fields), workers=4),
        host.train(job, *strategy(**fields)),
    )
    assert 0 < ours["skipped_steps"] == plain["skipped_steps"] < ours["steps"]
    assert distance(ours, plain) < 1e-3


def test_norms_stats_averages_and_bad_rows_span_the_stages(host):
    job = write_job(host, staged(UNMIXED, norm=1), data={"max_bad_rows": 1})
    host.write_rows("train.csv", [*clicks(2003), [7, 1, "a", "b"]])
    more = sets(
        "optimizer={clip_global_norm: 0.05, average: {rate: 0.5, min_window: 3}}",
        "trainer={stat_vars: [x, label, output], check_nan: true}",
    )
    ours, plain = host.train(job, *more, *pipeline(), workers=4), host.train(job, *more)
    assert_alike(ours, plain)
    for name, sums in plain["stats"].items():
        assert ours["stats"][name] == pytest.approx(sums, abs=0.01)


def test_batch_norm_sees_a_micro_batch_as_it_sees_a_merged_one(host):
    job = write_job(host, BUSY)
    merged = strategy(gradient_merge=True, gradient_merge_k_step=4)
    ours = host.train(job, *pipeline(4), *sets("trainer.lanes=1"), workers=2)
    plain = host.train(job, *merged, *sets("trainer={lanes: 1, batch_size: 25}"))
    assert ours["eval"]["auc"] == pytest.approx(plain["eval"]["auc"], abs=0.02)
    arguments = job, *pipeline(5), *sets("trainer.lanes=1"), "--output", ours["model"].parent
    host.start("worker", *arguments).ends(2, "strategy.pipeline_micro_batch is 5 here, and was 4")


@pytest.mark.parametrize("workers", [1, 3, 4])
def test_on_gpus_activations_travel_by_nccl(host, workers):
    job = write_job(host)
    plain = host.train(job)
    host.use_stand_in()
    fields = pipeline(3, pipeline_stages={4: 2}.get(workers, workers))
    ours = host.train(job, *fields, *sets("trainer.device=cuda"), workers=workers, servers=0)
    assert distance(ours, plain) < 1e-4
    assert ours["eval"]["auc"] == pytest.approx(plain["eval"]["auc"], abs=1e-3)
    assert all(counted(ours, "stage_bytes")) == (workers > 1)


def test_a_run_goes_on_in_another_mode(host):
    job = write_job(host, staged(UNMIXED, norm=1))
    for epochs, fields in enumerate([pipeline(), strategy(mode="ps", sync=True), pipeline(3)], 1):
        daemons = host.cluster(job, *fields, *sets(f"trainer.epochs={epochs}"), servers=1)
        log = [daemon.ends() for daemon in daemons.values()][0].log
        assert ("resuming from" in log) == (epochs > 1)
    plain = host.train(job, *sets("trainer.epochs=3"))
    assert distance({"model": host.folder / "out/model"}, plain) < 1e-4


def endless(host, workers, *changes):
    """With one micro-batch and no skip connection, even the bits are those of one process."""
    sections = {"model": {"layers": staged(SMALL, b=1)}, "strategy": {"pipeline": True}}
    return Endless(host, "collective", *changes, workers=workers, servers=1, **sections)


def test_a_killed_stage_returns_to_the_checkpoint(host):
    run = endless(host, 2, "checkpoint.every_steps=7")
    run.status_once(lambda status: status["checkpoint"], "a checkpoint")
    run.kill("worker-1")
    host.daemon("worker", MS_NODE_ID=1)
    run["scheduler"].says("the whole job returns to checkpoint")
    run.advance()
    run.kill("scheduler")
    run.daemons["scheduler"] = host.daemon("ms-sched", *run.arguments)
    assert [node["stage"] for node in run.working().values()].count(None) == 1
    run["worker-0"].popen.terminate()
    run["worker-0"].ends(-signal.SIGTERM)
    host.daemon("worker", MS_NODE_ID=0)
    run.check(workers=2)


@pytest.mark.concurrent
def test_a_killed_stage_gets_its_weights_from_another_pipeline(host):
    run = endless(host, 4)
    for name in "worker-1", "worker-2":
        run.kill(name)
        host.daemon("worker", MS_NODE_ID=name[-1])
        run.status_once(lambda status, n=name: status["recoveries"] == int(n[-1]), "a recovery")
        # A worker that was a step behind gets its weights anew too, and may take the other stage.
        stages = [node["stage"] for node in run.working().values() if node["role"] == "worker"]
        assert sorted(stages) == [0, 0, 1, 1]
    assert "returns to" not in run["scheduler"].log
    run.check()


@pytest.mark.unsanitized
def test_the_cut_goes_by_cost_and_keeps_shared_weights_together(host):
    wide = [{"name": f"wide{n}", "type": "dense", "units": 1024} for n in range(3)]
    thin = [{"name": f"thin{n}", "type": "scale", "factor": 0.5} for n in range(3)]
    for shared, pattern in (
        ({}, "stage 1: wide2"),
        ({"shares": "wide1"}, r"stage \d: .*wide1, wide2"),
    ):
        layers = [*SMALL[:2], wide[0], wide[1], wide[2] | shared, *thin, SMALL[-1]]
        plan = host.run("ms-sched", "check", write_job(host, layers), *pipeline(1), "--workers=2")
        assert re.search(pattern, plan)


@pytest.mark.parametrize(
    ("layers", "fields", "workers", "message"),
    [
        (SMALL, {"pipeline_stages": 6}, 6, "5 layers can make at most 5 stages"),
        (SMALL, {}, 6, "set strategy.pipeline_stages to a smaller number that divides 6"),
        (SMALL, {"pipeline_stages": 2}, 3, "2 stages, which does not divide 3 workers"),
        (staged(SMALL, a=1, b=0), {}, 2, "'b' reads 'a', which is in the later stage 1"),
        (staged(SMALL, b=2), {}, 3, "no layer is in stage 1"),
        (staged(SMALL, vectors=1), {}, 2, "tables are looked up in the first stage"),
        (staged(SMALL, b=1), {"pipeline_stages": 3}, 3, "keys make 2 stages; remove this"),
        (
            [*SMALL[:3], SMALL[3] | {"shares": "a", "stage": 1}, SMALL[4]],
            {},
            2,
            "'b' in stage 1 shares 'a.weight' with 'a' in stage 0; put both in one stage",
        ),
        (SMALL, {"pipeline_micro_batch": 101}, 2, "a batch has only 100 rows"),
        (
            [*SMALL[:4], {"type": "batch_norm"}, SMALL[4]],
            {"pipeline_micro_batch": 60},
            2,
            "rows of a micro-batch, which has one",
        ),
        (
            [SMALL[0] | {"dim": 1, "combine": "sum"}, SMALL[1] | {"type": "add"}],
            {},
            2,
            "no dense parameter",
        ),
        (SMALL, {"pipeline_cuts": ["b", "a"]}, 3, "'a' is out of order"),
        (SMALL, {"pipeline_cuts": ["vectors"]}, 2, "no stage can begin at 'vectors'"),
        (SMALL, {"mode": "ps"}, 2, "does not go with strategy.mode: ps"),
        *[
            (SMALL, {field: True}, 2, f"{field}: this does not go with strategy.mode: pipeline")
            for field in ("elastic", "localsgd", "sync_batch_norm")
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_pipeline_is_refused_before_any_daemon_starts(
    host, layers, fields, workers, message
):
    arguments = write_job(host, layers), *strategy(pipeline=True, **fields), "--workers", workers
    host.start("ms-sched", "launch", *arguments).ends(2, message)


@pytest.mark.unsanitized
def test_two_stages_fit_under_a_cap_that_one_worker_exceeds(host):
    wide = [{"type": "dense", "units": 2048, "activation": "relu"}] * 9
    job = write_job(host, [*SMALL[:2], *wide, SMALL[-1]], optimizer={"type": "adam"})
    host.write_rows("train.csv", clicks(200))
    capped = "prlimit", f"--data={540 << 20}"
    arguments = job, *sets("trainer={lanes: 1, thread_num: 1}", "checkpoint.at_end=false")
    host.start("ms-sched", "launch", *arguments, within=capped).ends(1, "memory")
    host.start("ms-sched", "launch", *arguments, *pipeline(2), "--workers=2", within=capped).ends()


@pytest.mark.unsanitized
def test_in_evaluation_a_quick_stage_waits_for_a_slow_one(host):
    wide = [{"type": "dense", "units": 2048}, {"type": "dense", "units": 256, "stage": 1}]
    job = write_job(host, [*SMALL[:2], *wide, SMALL[-1]])
    host.write_rows("test.csv", clicks(1000) * 100)
    capped = "prlimit", f"--data={300 << 20}"
    host.start("ms-sched", "launch", job, *pipeline(2), "--workers=2", within=capped).ends()
    assert "out of memory" not in host.processes[-1].log
