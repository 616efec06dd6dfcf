"""Local SGD and DGC against NumPy, on any cluster and through any loss."""

import re
import signal

import numpy as np
import pytest
from endless import Endless
from harness import sets
from nets import BUSY, counted, distance, strategy, weights_of

LANES, BATCH, STEPS, RATE, MOMENTUM = 3, 4, 10, 0.002, 0.9
X = np.random.default_rng(0).normal(size=(LANES * BATCH * STEPS, 9)).round(3)
LOCAL, DGC = {"localsgd": True}, {"dgc": True}


@pytest.fixture
def job(host):
    """A product of two matrices, of which the first has 16,384 weights."""
    names = [f"x{n}" for n in range(8)]
    host.write_rows("train.csv", X, ["label", *names])
    layers = [
        {"name": "large", "type": "dense", "units": 2048, "bias": False},
        {"name": "small", "type": "dense", "bias": False},
    ]
    return host.write_yaml(
        data={"train": "train.csv", "dense": names, "dense_transform": "none"},
        model={"layers": layers, "loss": "regression"},
        optimizer={"type": "momentum", "learning_rate": RATE},
        trainer={"lanes": LANES, "batch_size": BATCH, "shuffle": False, "device": "cpu"},
    )


def first_weights(host, job):
    found = weights_of(host.train(job, *sets("optimizer.learning_rate=0")))
    return [found[name].astype(float) for name in ("large.weight", "small.weight")]


def gradients(weights, step, lane):
    rows = X[(step * LANES + lane) * BATCH :][:BATCH]
    hidden = rows[:, 1:] @ weights[0].T
    error = 2 * (hidden @ weights[1].T - rows[:, :1]) / BATCH
    return [(error @ weights[1]).T @ rows[:, 1:], error.T @ hidden]


def assert_weights(result, expected):
    for name, values in zip(("large.weight", "small.weight"), expected, strict=True):
        np.testing.assert_allclose(weights_of(result)[name], values, rtol=0, atol=2e-6)


@pytest.mark.parametrize(("k", "begin"), [(4, 1), (3, 5)])
@pytest.mark.effect_of("localsgd", "localsgd_k_step")
def test_local_sgd_averages_weights_and_not_momentum(host, job, k, begin):
    lanes = [first_weights(host, job)] * LANES
    speeds = [[0, 0] for _ in lanes]
    for step in range(STEPS):
        for lane in range(LANES):
            speeds[lane] = [
                MOMENTUM * v + g
                for v, g in zip(speeds[lane], gradients(lanes[lane], step, lane), strict=True)
            ]
            lanes[lane] = [w - RATE * v for w, v in zip(lanes[lane], speeds[lane], strict=True)]
        if (step + 1) % k == 0 or step < begin or step + 1 == STEPS:
            lanes = [[np.mean(each, 0) for each in zip(*lanes, strict=True)]] * LANES
    result = host.train(
        job,
        *strategy(**LOCAL, localsgd_configs={"k_steps": k, "begin_step": begin}),
        workers=2,
        servers=0,
    )
    assert_weights(result, lanes[0])
    assert counted(result, "exchanges") == [{4: 4, 3: 8}[k]] * 2


def test_local_sgd_leaves_frozen_weights_alone(host):
    job = host.write_job(
        strategy={"mode": "collective"},
        parameters=[{"name": "hidden1.*", "frozen": True}],
        trainer={"lanes": 3},
    )
    plain, local = (weights_of(host.train(job, *own)) for own in ([], strategy(**LOCAL)))
    assert np.array_equal(plain["hidden1.weight"], local["hidden1.weight"])


def test_local_sgd_of_one_step_is_the_allreduce(host):
    job = host.write_job(
        strategy={"mode": "collective"},
        model={"layers": BUSY},
        optimizer={"type": "sgd"},
        trainer={"epochs": 1},
    )
    assert distance(host.train(job, *strategy(**LOCAL, localsgd_k_step=1)), host.train(job)) < 2e-5


@pytest.mark.parametrize(
    ("configs", "rule"),
    [
        ({}, {}),
        (
            {"rampup_begin_step": 2, "rampup_step": 4, "sparsity": [0.75, 0.9375, 0.99]},
            {"nesterov": True},
        ),
        ({"sparsity": 0.99}, {"clip_norm": 1, "l2": 0.01, "l1": 0.001, "clip_value": 0.01}),
    ],
)
def test_dgc_sends_the_largest_and_keeps_the_rest(host, job, configs, rule):
    weights, speed = first_weights(host, job), 0
    u, v = np.zeros((2, LANES, *weights[0].shape))
    begin, sparsities = (
        configs.get("rampup_begin_step", 0),
        np.ravel(configs.get("sparsity", 0.999)),
    )
    for step in range(STEPS):
        stage = min(
            len(sparsities) - 1, (step - begin) * len(sparsities) // configs.get("rampup_step", 1)
        )
        sent, small = np.zeros_like(v), 0
        for lane in range(LANES):
            g, own = gradients(weights, step, lane)
            small += own / LANES
            if "l2" in rule:
                g = np.clip(g * min(1, 1 / LANES**0.5 / np.linalg.norm(g)), -0.01, 0.01)
                g += 0.01 * weights[0] + 0.001 * np.sign(weights[0])
            u[lane] = MOMENTUM * (u[lane] + g) if "nesterov" in rule else MOMENTUM * u[lane] + g
            v[lane] += u[lane] + g if "nesterov" in rule else u[lane]
            count = v[lane].size if step < begin else int(v[lane].size * (1 - sparsities[stage]))
            chosen = np.argsort(-np.abs(v[lane]), axis=None)[:count]
            sent[lane].flat[chosen] = v[lane].flat[chosen]
            v[lane].flat[chosen] = 0
            u[lane].flat[chosen] *= step < begin
        speed = MOMENTUM * speed + small
        weights = [weights[0] - RATE * sent.mean(0), weights[1] - RATE * speed]
    own_rule = sets(
        f"parameters=[{{name: large.weight, optimizer: {rule | {'momentum': MOMENTUM}}}}]"
    )
    assert_weights(
        host.train(job, *strategy(**DGC, dgc_configs=configs), *own_rule, workers=2, servers=0),
        weights,
    )


@pytest.mark.effect_of("dgc")
def test_dgc_puts_only_its_pairs_on_the_wire(host, job):
    sizes = sets("trainer.lanes=2", "parameters=[{name: small.weight, frozen: true}]")
    plain, sparse = (
        host.train(job, *sizes, *more, workers=2, servers=0) for more in ([], strategy(**DGC))
    )
    saved = sum(counted(plain, "communicator_0_bytes")) - sum(
        counted(sparse, "communicator_0_bytes")
    )
    assert saved == pytest.approx(2 * plain["steps"] * (16384 * 4 - 16 * 8), abs=200)


@pytest.mark.concurrent
@pytest.mark.parametrize("fields", [LOCAL, DGC], ids=["localsgd", "dgc"])
def test_no_cluster_and_no_pause_changes_the_model(host, fields):
    job = host.write_job(
        strategy={"mode": "collective", "sync_batch_norm": True, **fields},
        model={"layers": BUSY},
        optimizer={"type": "momentum"},
        trainer={"lanes": 5, "batch_size": 30, "epochs": 1, "device": "cpu"},
    )
    alone = host.train(job)
    paused = host.train(
        job, *sets("checkpoint.every_steps=3", "evaluation.every_steps=5"), workers=3
    )
    assert paused["model_digest"] == alone["model_digest"]
    host.use_stand_in()
    for workers in 0, 2:
        assert (
            distance(host.train(job, *sets("trainer.device=cuda"), workers=workers), alone) < 1e-4
        )


@pytest.mark.parametrize("servers", [0, 1])
def test_a_pause_that_finds_workers_a_step_apart_changes_nothing(host, servers):
    job = host.write_job(
        strategy={"mode": "collective", **LOCAL}, trainer={"epochs": 4, "batch_size": 8}
    )
    held = host.train(job, *sets("checkpoint.every_seconds=0.01"), workers=3, servers=servers)
    assert (held["model_digest"], held["recoveries"]) == (host.train(job)["model_digest"], 0)


@pytest.mark.concurrent
@pytest.mark.parametrize("fields", [LOCAL, DGC], ids=["localsgd", "dgc"])
def test_the_lanes_state_survives_every_loss(host, fields):
    sections = {"model": {"hidden": [512]}, "optimizer": {"type": "momentum"}}
    run = Endless(
        host, "collective", "checkpoint.every_steps=7", servers=1, strategy=fields, **sections
    )
    run.status_once(lambda status: status["checkpoint"], "a checkpoint")
    run.kill("worker-0")
    host.daemon("worker", MS_NODE_ID=0)
    run["scheduler"].says("the whole job returns to checkpoint")
    run.advance()
    host.daemon("worker").says("as a spare")
    run["worker-1"].popen.terminate()
    run["worker-1"].ends(-signal.SIGTERM)
    run.advance()
    run.check(workers=3, servers=0)


@pytest.mark.parametrize(
    "fields", [LOCAL, LOCAL | {"localsgd_k_step": 1}, DGC], ids=["localsgd", "averaging", "dgc"]
)
def test_a_step_that_breaks_off_needs_no_checkpoint(host, fields):
    sections = {"model": {"hidden": [512]}, "optimizer": {"type": "momentum"}}
    copies = "cluster.replication_factor=2"
    run = Endless(host, "collective", copies, workers=3, strategy=fields, **sections)
    run.kill("pserver-0")
    host.daemon("pserver", MS_NODE_ID=0)
    for _ in range(4):
        run.advance()
        run.kill("scheduler")
        run.daemons["scheduler"] = host.daemon("ms-sched", *run.arguments)
    run.advance()
    assert not any(re.search("returns to|resuming from", each.log) for each in host.processes)
    run.check()
