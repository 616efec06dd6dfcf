"""A schedule ticks once a step, wherever the update runs."""

import math

import pytest
from harness import sets
from slope import assert_ends_at, write_slope

PIECES = {"type": "piecewise", "boundaries": [3, 6, 9], "values": [0.1, 0.2, 0.3, 0.4]}
ENDS = {"sgd": -3.0, "momentum": -16.33671}


@pytest.mark.parametrize("rule", ENDS)
@pytest.mark.parametrize(
    ("strategy", "workers"),
    [
        ({}, 2),
        ({"mode": "collective"}, 2),
        ({"sync": False}, 1),
        ({"sync": False, "async_k_step": 5}, 1),
    ],
)
def test_each_rate_lasts_three_steps_even_across_a_restart(host, rule, strategy, workers):
    job = write_slope(
        host, 4, workers, optimizer={"type": rule, "schedule": PIECES}, strategy=strategy
    )
    result = host.train(job, *sets("trainer.epochs=3"), workers=workers, servers=2)
    assert_ends_at(result["model"], ENDS[rule])
    for epochs in 1, 3:
        daemons = host.cluster(job, *sets(f"trainer.epochs={epochs}"), workers=workers)
        logs = [daemon.ends().log for daemon in daemons.values()]
    assert "resuming from checkpoint" in logs[0]
    assert_ends_at(host.folder / "out/model", ENDS[rule])


def test_an_asynchronous_schedule_follows_all_lanes_together(host):
    job = write_slope(host, 12, 3, optimizer={"schedule": PIECES}, strategy={"sync": False})
    assert_ends_at(host.train(job, workers=3, servers=2)["model"], 3 * ENDS["sgd"])


@pytest.mark.parametrize(
    ("schedule", "rate"),
    [
        ({"warmup": 4}, lambda t: min(1, (t + 1) / 4)),
        ({"type": "piecewise", "boundaries": 5, "factors": [1, 0.1]}, lambda t: 0.1 ** (t >= 5)),
        ({"type": "linear"}, lambda t: 1 - t / 20),
        ({"type": "linear", "length": 8, "end_rate": 0.1}, lambda t: 1 - 0.8 * min(1, t / 8)),
        ({"type": "polynomial", "power": 2, "unit": "samples"}, lambda t: (1 - t / 20) ** 2),
        ({"type": "exponential", "decay_rate": 0.5, "period": 3}, lambda t: 0.5 ** (t / 3)),
        (
            {"type": "exponential", "decay_rate": 0.5, "unit": "epochs", "staircase": True},
            lambda t: 0.5 ** (t // 10),
        ),
        (
            {"type": "inverse_time", "decay_rate": 0.01, "power": 2, "unit": "samples"},
            lambda t: (1 + 0.08 * t) ** -2,
        ),
        (
            {"type": "cosine", "unit": "epochs", "warmup": 0.5},
            lambda t: (1 + math.cos(math.pi * t / 20)) / 2 * min(1, (t + 1) / 5),
        ),
        (
            {"type": "noam", "warmup": 6, "d_model": 4},
            lambda t: min((t + 1) ** -0.5, (t + 1) * 6**-1.5) / 2,
        ),
    ],
)
def test_each_shape_has_its_rates(host, schedule, rate):
    job = write_slope(host, 10, rate=0.5, optimizer={"schedule": schedule}, trainer={"epochs": 2})
    assert_ends_at(host.train(job)["model"], -0.5 * sum(map(rate, range(20))))


def test_a_change_of_ftrl_s_rate_does_not_scale_its_weights(host):
    """With no penalties it is Adagrad."""
    job = write_slope(host, 12, optimizer={"type": "ftrl", "schedule": PIECES})
    end = -sum(PIECES["values"][t // 3] / math.sqrt(t + 1) for t in range(12))
    assert_ends_at(host.train(job)["model"], end)
