"""The strategies that leave the model alone, or change only its rounding."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from harness import ENDLESS, clicks, sets, until
from nets import BUSY, UNMIXED, counted, distance, strategy, weights_of

ROUNDING = 2e-5
COLLECTIVE = sets("strategy.mode=collective")
CUDA = sets("trainer.device=cuda")
FUSIONS = [
    "fuse_elewise_add_act_ops",
    "fuse_bn_act_ops",
    "fuse_relu_depthwise_conv",
    "enable_auto_fusion",
]


@pytest.fixture
def job(host):
    """Twenty steps of SGD. The last of each epoch has fewer rows than there are lanes."""
    job = host.write_job(
        model={"layers": BUSY},
        optimizer={"type": "sgd", "learning_rate": 0.05},
        trainer={"device": "cpu"},
    )
    host.write_rows("train.csv", clicks(9 * 64 + 3))
    return job


def random_strategy(draw):
    fields = {
        key: draw.random() < 0.5 for key in [*FUSIONS, "enable_inplace", "fuse_all_optimizer_ops"]
    }
    fields |= draw.choice(
        [
            {"num_threads": 3},
            {"recompute": True},
            {"recompute": True, "recompute_checkpoints": ["image", "drop"]},
            {"sequential_execution": True},
        ]
    )
    fields |= {
        "num_iteration_per_drop_scope": draw.choice([1, 3]),
        "num_iteration_per_run": draw.choice([1, 4]),
    }
    return fields | draw.choice(
        [{}, {"mode": "collective"}, {"mode": "collective", "fuse_all_reduce_ops": True}]
    )


@pytest.mark.concurrent
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_random_combinations_of_exact_strategies_give_the_plain_model(host, job, device):
    plain = host.train(job)
    if device == "cuda":
        host.use_stand_in()
    draw = random.Random(device)
    for _ in range(5 if device == "cpu" else 2):
        fields = random_strategy(draw)
        result = host.train(
            job,
            *strategy(**fields),
            *sets(f"trainer.device={device}"),
            workers=draw.choice([0, 2, 3]),
        )
        assert distance(result, plain) < ROUNDING, fields
        assert result["eval"]["logloss"] == pytest.approx(plain["eval"]["logloss"], abs=1e-5)


@pytest.mark.effect_of("fuse_elewise_add_act_ops", "fuse_bn_act_ops", "fuse_relu_depthwise_conv")
def test_check_shows_what_each_pass_does(host, job):
    def effects(**fields):
        plan = host.run("ms-sched", "check", job, *strategy(**fields))
        rows = re.findall(r"^#   (\S.*?) +(\d+) ops +(\S+) kB", plan, re.M)
        return {name: (int(ops), float(size)) for name, ops, size in rows}

    for field in FUSIONS:
        found = effects(**{field: True})
        assert found[field][0] < found["as written"][0] and found[field][1] < found["as written"][1]
    found = effects(enable_inplace=True, recompute=True)
    assert found["recompute"][1] < found["enable_inplace"][1] < found["as written"][1]
    assert found["recompute"][0] > found["as written"][0]
    idle = host.start(
        "worker", job, *strategy(fuse_bn_act_ops=True), *sets("model.layers=null")
    ).ends()
    assert "unused: strategy.fuse_bn_act_ops" in idle.log


@pytest.mark.effect_of("recompute", "enable_auto_fusion", "enable_inplace")
def test_a_run_has_the_ops_and_the_memory_of_its_passes(host, job):
    plain = host.train(job)
    for fields in {"enable_auto_fusion": True}, {"enable_inplace": True}, {"recompute": True}:
        result = host.train(job, *strategy(**fields))
        assert counted(result, "activation_bytes") < counted(plain, "activation_bytes")
        assert (counted(result, "ops") == counted(plain, "ops")) == ("enable_inplace" in fields)


def test_watched_layers_survive_the_passes(host, job):
    watch = sets("trainer.stat_vars=[drop, image, score]")
    fields = dict.fromkeys([*FUSIONS, "enable_inplace", "recompute"], True)
    expected = host.train(job, *watch)["stats"]
    for name, sums in host.train(job, *watch, *strategy(**fields))["stats"].items():
        assert sums == pytest.approx(expected[name], abs=0.01)


@pytest.mark.effect_of("sequential_execution")
def test_sequential_execution_runs_ops_in_the_order_of_the_layers(host, job):
    def order(**fields):
        host.train(job, *strategy(**fields), *sets("trainer.trace=trace", "trainer.lanes=1"))
        (path,) = (host.folder / "trace").iterdir()
        names = [event["name"] for event in json.loads(path.read_text())["traceEvents"]]
        return names.index("large forward") < names.index("side forward")

    assert order(sequential_execution=True) and not order()


@pytest.mark.effect_of("num_threads")
def test_num_threads_starts_a_pool_for_each_lane_thread(host, job):
    worker = host.start(
        "worker", job, *ENDLESS, *strategy(num_threads=2), *sets("trainer.thread_num=3")
    )

    def pool():
        return [p.read_text() for p in Path(f"/proc/{worker.pid}/task").glob("*/comm")].count(
            "ops\n"
        )

    until(lambda: "step " in worker.log and pool() == 3, "three threads for ops")


@pytest.mark.effect_of("num_iteration_per_drop_scope", "num_iteration_per_run")
def test_steps_are_counted_in_runs_and_scopes(host, job):
    result = host.train(job, *strategy(num_iteration_per_run=5, num_iteration_per_drop_scope=3))
    assert (result["steps"], counted(result, "runs"), counted(result, "scope_drops")) == (
        20,
        [4],
        [6],
    )


@pytest.mark.parametrize("counter", ["optimizer_calls", "shard_optimizer_calls"])
@pytest.mark.effect_of("fuse_all_optimizer_ops")
def test_fuse_all_optimizer_ops_makes_one_call_a_step(host, job, counter):
    common = [
        job,
        *sets("trainer.thread_num=1"),
        *(COLLECTIVE if counter == "optimizer_calls" else []),
    ]
    plain, fused = host.train(*common), host.train(*common, *strategy(fuse_all_optimizer_ops=True))
    assert counted(fused, counter) == [20] and counted(plain, counter) >= [60]
    assert fused["model_digest"] == plain["model_digest"]


@pytest.mark.concurrent
@pytest.mark.effect_of("sync_batch_norm")
def test_sync_batch_norm_makes_lanes_one_batch(host, job):
    job = [job, *sets("trainer.shuffle=false")]
    whole = host.train(*job, *sets("trainer={lanes: 1, batch_size: 64}"))
    assert distance(host.train(*job), whole) > 1e-3
    synced = [*job, *strategy(sync_batch_norm=True)]
    results = [
        host.train(*synced, *sets("trainer.thread_num=3")),
        host.train(*synced, workers=3, servers=2),
        host.train(*synced, *COLLECTIVE, *strategy(recompute=True), workers=2, servers=0),
    ]
    assert len({result["model_digest"] for result in results}) == 1
    assert distance(results[0], whole) < ROUNDING
    host.use_stand_in()
    assert distance(host.train(*synced, *CUDA, *COLLECTIVE, workers=2), whole) < ROUNDING


@pytest.mark.concurrent
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.effect_of("gradient_merge_k_step")
def test_merged_batches_are_one_larger_batch(host, job, device):
    unmixed = [job, "--set", f"model.layers={json.dumps(UNMIXED)}"]
    whole = host.train(*unmixed)
    merge = [*strategy(gradient_merge=True, gradient_merge_k_step=4), *sets("trainer.batch_size=4")]
    synced = host.train(job, *merge, *strategy(sync_batch_norm=True))
    if device == "cuda":
        host.use_stand_in()
        assert (
            distance(host.train(job, *merge, *CUDA, *strategy(sync_batch_norm=True)), synced)
            < ROUNDING
        )
    for workers, mode in (0, COLLECTIVE), (2, []):
        result = host.train(
            *unmixed, *merge, *mode, *sets(f"trainer.device={device}"), workers=workers
        )
        assert distance(result, whole) < ROUNDING
        assert (result["steps"], result["examples"]) == (20, 2 * 579)
        assert result["eval"]["logloss"] == pytest.approx(whole["eval"]["logloss"], abs=1e-5)


@pytest.mark.effect_of("gradient_merge")
def test_merging_saves_memory_and_can_sum(host, job):
    host.write_rows("train.csv", clicks(512))
    merge = [
        job,
        *strategy(gradient_merge=True, gradient_merge_k_step=4),
        *sets("trainer.lanes=1", "model.layers=null"),
    ]
    mean = host.train(*merge)
    summed = host.train(
        *merge, *strategy(gradient_merge_avg=False), *sets("optimizer.learning_rate=0.0125")
    )
    assert distance(mean, summed) < ROUNDING
    whole = host.train(job, *sets("trainer={lanes: 1, batch_size: 64}", "model.layers=null"))
    assert counted(whole, "activation_bytes")[0] == 4 * counted(mean, "activation_bytes")[0]


def test_merged_sums_of_uneven_lanes_are_the_same_on_a_gpu(host, job):
    host.use_stand_in()
    host.write_rows("train.csv", clicks(41))
    merge = [
        job,
        *sets("model.layers=null", "trainer={lanes: 2, batch_size: 4}"),
        *strategy(gradient_merge=True, gradient_merge_k_step=4, gradient_merge_avg=False),
    ]
    assert distance(host.train(*merge), host.train(*merge, *CUDA)) < ROUNDING


def test_a_long_run_does_not_outlast_a_stream(host, job):
    stream = [job, *sets("data.stream=true")]
    result = host.train(*stream, *strategy(num_iteration_per_run=1_000_000))
    assert distance(result, host.train(*stream)) == 0


@pytest.mark.effect_of("recompute_checkpoints")
def test_the_checkpoints_that_check_prints_can_be_named(host, job):
    fields = dict.fromkeys([*FUSIONS, "recompute"], True)
    kept = re.search(r"keeps (.*)", host.run("ms-sched", "check", job, *strategy(**fields)))[1]
    named = strategy(**fields, recompute_checkpoints=kept.split(", "))
    assert f"keeps {kept}\n" in host.run("ms-sched", "check", job, *named)


def test_dropout_follows_the_seed_and_only_acts_in_training(host, job):
    layers = [
        {"type": "scale", "input": "dense_input", "factor": 0, "shift": 1},
        {"name": "drop", "type": "dropout", "rate": 0.25},
        {"type": "dense"},
    ]
    job = [
        job,
        "--set",
        f"model.layers={json.dumps(layers)}",
        *sets("data.sparse=[]", "trainer.stat_vars=[drop]", "trainer.epochs=10"),
    ]
    one, other = (host.train(*job, *sets(f"trainer.seed={seed}")) for seed in (1, 2))
    assert one["stats"]["drop"] == pytest.approx(5790, rel=0.03) and one["stats"] != other["stats"]
    assert set(host.run("worker", "predict", one["model"], "test.csv", "--layer=drop").split()) == {
        "1"
    }


def test_statistics_are_no_optimizer_s_to_change(host, job):
    result = host.train(
        job,
        *sets(
            "parameters=[{name: '*', optimizer: {learning_rate: 0},"
            " initializer: {type: normal, scale: 0.1}}]"
        ),
    )
    variance = weights_of(result)["norm.running_var"]
    assert np.all((variance > 0.9**20) & (variance < 0.5))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            "strategy={localsgd: true, dgc: true, mode: collective}",
            "localsgd: this does not go with strategy.dgc",
        ),
        ("strategy.dgc=true", "dgc: this does not go with strategy.mode: ps"),
        ("strategy={dgc: true, mode: collective}", "optimizer.type sgd, which 'large.weight' has"),
        (
            "strategy={localsgd: true, mode: collective, elastic: true}",
            "localsgd: this does not go with strategy.elastic",
        ),
        (
            "strategy={localsgd: true, mode: collective, fuse_all_reduce_ops: true}",
            "fuse_all_reduce_ops: this does not go with strategy.localsgd",
        ),
        (
            "strategy={recompute: true, num_threads: 2}",
            "num_threads: this does not go with strategy.recompute",
        ),
        (
            "strategy={sync_batch_norm: true, sync: false}",
            "sync_batch_norm: this does not go with strategy.async",
        ),
        (
            "strategy={amp: true, amp_dtype: fp16, sync: false, async_k_step: 4}",
            "amp: fp16 does not go with strategy.async_k_step",
        ),
        ("strategy={sync: false, max_merge_var_num: 4}", "running figures of 'norm.running_mean'"),
        ("strategy={dgc: true, dgc_sparsity: [0.5, 0.9, 0.99]}", "raise dgc_rampup_step"),
        ("strategy.gradient_merge_k_step=2", "only with strategy.gradient_merge;"),
        (
            "strategy.amp_configs.incr_ratio=3",
            "amp_configs.incr_ratio: this has an effect only with strategy.amp;",
        ),
        (
            "strategy={amp: true, amp_dtype: bf16, amp_loss_scaling: 8}",
            "only with strategy.amp_dtype: fp16",
        ),
        ("strategy={recompute: true, recompute_checkpoints: [imag]}", "did you mean 'image'"),
        (
            "model={layers: null, hidden: [1000000, 1000000]}",
            "does not fit: a worker needs at least",
        ),
    ],
)
def test_what_cannot_work_is_refused(host, job, changes, words):
    for command in ("ms-sched", "check"), ("worker",):
        host.start(*command, job, *sets(changes)).ends(2, words)


def test_activations_that_cannot_fit_are_refused_with_their_size(host, job):
    host.write_rows("train.csv", clicks(100_000))
    wide = sets(
        "model={layers: null, embedding_dim: 1, hidden: [4000000]}",
        "trainer={lanes: 1, batch_size: 100000}",
    )
    for command in ("ms-sched", "check"), ("worker",):
        host.start(*command, job, *wide).ends(
            2, "TB is for activations, of which 'hidden1' [4000000]"
        )
