"""The update rules, and what else shapes an update."""

import numpy as np
import pytest
from endless import Endless
from harness import sets, shared
from rule_checks import assert_follows
from rules import RULES, job_of
from weights import read_model

COLLECTIVE = sets("strategy.mode=collective")
QUICK = ("ftrl_power", "clip_norm", "clipped_lamb", "short_average")
MIXED = "parameters=[{name: 'hidden1.*', home: workers}]"


@pytest.mark.parametrize("name", RULES)
def test_a_hundred_steps_follow_the_formula_on_any_cluster(host, name):
    job = job_of(RULES[name])
    result = host.train(*job, workers=2, servers=3)
    assert_follows(host, RULES[name], result)
    assert host.train(*job, *COLLECTIVE)["model_digest"] == result["model_digest"]
    if name != "clip_norm":
        clipped = job_of(RULES[name] | {"clip_global_norm": 0.4})
        digest = host.train(*clipped, workers=2, servers=3)["model_digest"]
        assert host.train(*clipped)["model_digest"] == digest != result["model_digest"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in RULES]
)
def test_a_gpu_follows_the_formula(host, name):
    host.use_stand_in()
    assert_follows(
        host, RULES[name], host.train(*job_of(RULES[name]), *sets("trainer.device=cuda"))
    )


@pytest.mark.concurrent
def test_norms_are_the_same_over_homes_replicas_and_threads(host):
    job = host.write_job(
        optimizer={"type": "lamb", "clip_global_norm": 0.1}, model={"hidden": [700, 40]}
    )
    digest = host.train(job)["model_digest"]
    for changes in (
        ["cluster.replication_factor=2", "trainer.thread_num=2"],
        ["strategy.mode=collective"],
        [MIXED],
    ):
        assert host.train(job, *sets(*changes), workers=3, servers=3)["model_digest"] == digest


@pytest.mark.parametrize("mode", ["sync", "collective"])
def test_norms_schedules_and_averages_survive_faults(host, mode):
    optimizer = (
        "optimizer={type: lamb, clip_global_norm: 0.1, average: 0.2, "
        "schedule: {type: noam, warmup: 500, unit: samples}}"
    )
    run = Endless(host, mode, optimizer, "cluster.replication_factor=2", servers=3)
    run.kill("pserver-0")
    run["scheduler"].says("copies of shards are whole")
    run.kill("worker-1")
    host.daemon("worker")
    run.advance()
    step = run.stop()["steps"]
    arguments = [run.job, *sets(optimizer, f"trainer.epochs={step // 32 + 1}")]
    host.start("worker", *arguments, "--output=out").ends(0, "resuming from checkpoint")
    calm = host.train(*arguments)
    assert [host.summary()[key] for key in ("model_digest", "eval")] == [
        calm["model_digest"],
        calm["eval"],
    ]


@pytest.mark.concurrent
def test_the_average_is_what_is_evaluated_and_more_epochs_go_on_without_it(host):
    job = host.write_job(optimizer={"average": 0.5})
    result = host.train(job, workers=2, servers=2)
    still = sets(f"trainer.init_from={result['model']}", "optimizer.learning_rate=0")
    assert host.train(job, *still, *sets("optimizer.average=0"))["eval"] == result["eval"]
    assert host.train(job, *sets("optimizer.average=0"))["eval"] != result["eval"]
    longer = sets("trainer.epochs=3")
    host.run("worker", job, *longer, "--output", result["model"].parent)
    digest = host.summary(result["model"].parent)["model_digest"]
    assert digest == host.train(job, *longer)["model_digest"]


def test_a_setting_of_one_parameter_reaches_no_other(host):
    """In one step no parameter depends on another's update."""
    job = host.write_job(
        optimizer={"type": "momentum", "nesterov": True}, trainer={"epochs": 1, "batch_size": 500}
    )
    plain, _ = read_model(host.train(job)["model"])
    first, _ = read_model(host.train(job, *sets("optimizer.learning_rate=0"))["model"])
    rules = (
        "parameters=[{name: linear.user, optimizer: {rate_multiplier: 3}},"
        "{name: hidden1.weight, optimizer: {momentum: 0}}, {name: deep.weight, optimizer: {l2: 1}},"
        "{name: hidden2.bias, frozen: true}, {name: embedding.item, frozen: true}]"
    )
    expected = plain | {
        "linear.user": first["linear.user"] + 3 * (plain["linear.user"] - first["linear.user"]),
        "hidden1.weight": (0.9 * first["hidden1.weight"] + plain["hidden1.weight"]) / 1.9,
        "deep.weight": plain["deep.weight"] - 0.019 * first["deep.weight"],
        "hidden2.bias": first["hidden2.bias"],
        "embedding.item": first["embedding.item"],
    }
    for mode in [], COLLECTIVE:
        changed, _ = read_model(host.train(job, *sets(rules), *mode, workers=2)["model"])
        for name, values in expected.items():
            np.testing.assert_allclose(changed[name], values, rtol=0, atol=2e-7, err_msg=name)


@pytest.mark.parametrize(
    ("rule", "switch", "spelled_out"),
    [
        (
            "momentum",
            "{lars: true, lars_configs: {lars_coeff: 0.5, lars_weight_decay: 0.1, epsilon: 0.1, "
            "exclude_from_weight_decay: [bias]}}",
            "{type: lars, lars_coeff: 0.5, weight_decay: 0.1, epsilon: 0.1}",
        ),
        (
            "adam",
            "{lamb: true, lamb_configs: {lamb_weight_decay: 0.1, exclude_from_weight_decay: bias}}",
            "{type: lamb, weight_decay: 0.1}",
        ),
    ],
)
@pytest.mark.effect_of("lars", "lamb")
def test_the_strategy_switches_to_lars_and_lamb(host, rule, switch, spelled_out):
    job = host.write_job(optimizer={"type": rule})
    excluded = "parameters=[{name: '*bias', optimizer: {weight_decay: 0}}]"
    digest = host.train(job, *sets(f"optimizer={spelled_out}", excluded))["model_digest"]
    assert host.train(job, *sets(f"strategy={switch}"))["model_digest"] == digest


def test_check_prints_the_update_blocks(host):
    job = host.write_job(
        optimizer={"type": "lamb", "clip_global_norm": 1, "schedule": "cosine"},
        parameters=[{"kind": "sparse", "optimizer": {"type": "ftrl", "learning_rate": 0.1}}],
    )
    lines = host.run("ms-sched", "check", job).partition("update blocks")[2].splitlines()
    kinds = [line.split()[2] for line in lines if line.split()[1].isdigit()]
    assert kinds == ["rate"] * 2 + ["clip"] + ["trust"] * 7 + ["update"] * 8


def test_adult_with_a_rule_for_each_part(host):
    rules = (
        "parameters=[{kind: sparse, optimizer: {type: adagrad, learning_rate: 0.05}},"
        "{name: '*linear.*', optimizer: {type: ftrl, learning_rate: 0.1, l1: 0.001}}]"
    )
    result = host.train(shared("jobs/adult.yaml"), *sets(rules), workers=2, servers=2)
    assert result["eval"]["auc"] >= 0.924
