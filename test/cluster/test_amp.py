"""Mixed precision, and the factor of the loss under fp16."""

import numpy as np
import pytest
from harness import clicks, sets
from nets import BUSY, distance, strategy, weights_of

FP16 = strategy(amp=True, amp_dtype="fp16")
COLLECTIVE = sets("strategy.mode=collective")
CLUSTERS = [
    (0, 0, []),
    (2, 2, []),
    (2, 1, COLLECTIVE),
    (3, 0, COLLECTIVE + strategy(enable_backward_optimizer_op_deps=False)),
]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.effect_of("amp")
def test_16_bits_change_only_the_rounding(host, device):
    if device == "cuda":
        host.use_stand_in()
    job = host.write_job(
        model={"layers": BUSY},
        optimizer={"type": "sgd", "learning_rate": 0.05},
        trainer={"epochs": 1, "device": device},
    )
    host.write_rows("train.csv", clicks(640))
    plain = host.train(job)
    coarse, fine = host.train(job, *strategy(amp=True)), host.train(job, *FP16)
    assert 1e-7 < distance(fine, plain) < distance(coarse, plain) < 5e-3
    assert "loss_scale" not in coarse and (fine["loss_scale"], fine["skipped_steps"]) == (32768, 0)


def test_a_cpu_without_bf16_says_so_and_rounds_all_the_same(host):
    job = [host.write_job(optimizer={"type": "sgd"}), *strategy(amp=True)]
    native = host.train(*job)
    host.everywhere |= {"DNNL_MAX_CPU_ISA": "AVX2"}
    assert "strategy.amp will not be faster here" in host.run("ms-sched", "check", *job)
    assert distance(host.train(*job), native) < 1e-4
    assert "will not be faster here, as this CPU has no bf16" in host.processes[-1].log


@pytest.fixture
def spiked(host):
    """Ten steps of two lanes. In steps 4 and 5 one row of the second has a huge gradient."""
    rows = [[n % 3 / 10, n % 5, f"u{n % 7}", f"i{n % 4}"] for n in range(160)]
    job = host.write_job(
        data={"eval": None},
        model={"loss": "regression", "hidden": [8]},
        optimizer={"type": "momentum", "learning_rate": 0.01},
        trainer={"lanes": 2, "batch_size": 8, "epochs": 1, "shuffle": False, "device": "cpu"},
    )
    host.write_rows("calm.csv", rows[:48] + rows[80:])
    rows[60][0] = rows[76][0] = 1e4
    host.write_rows("train.csv", rows)
    return job


@pytest.mark.concurrent
@pytest.mark.parametrize(("workers", "servers", "arguments"), CLUSTERS)
def test_an_overflow_in_one_lane_skips_the_step_everywhere(
    host, spiked, workers, servers, arguments
):
    result = host.train(spiked, *FP16, *arguments, workers=workers, servers=servers)
    assert (result["steps"], result["skipped_steps"]) == (10, 2)
    assert result["loss_scale"] == pytest.approx(26214.4)
    assert distance(result, host.train(spiked, *sets("data.train=calm.csv"))) < 2e-4
    assert result["model_digest"] == host.train(spiked, *FP16)["model_digest"]


@pytest.mark.parametrize(("workers", "servers", "arguments"), CLUSTERS[::2])
def test_gpus_skip_it_too(host, spiked, workers, servers, arguments):
    expected = host.train(spiked, *FP16)
    host.use_stand_in()
    result = host.train(
        spiked, *FP16, *arguments, *sets("trainer.device=cuda"), workers=workers, servers=servers
    )
    assert result["skipped_steps"] == 2 and distance(result, expected) < 1e-4


def test_an_asynchronous_lane_skips_its_own_batch(host, spiked):
    result = host.train(spiked, *FP16, *sets("strategy.sync=false"), workers=2)
    assert result["skipped_steps"] == 2
    assert all(np.abs(values).max() < 2 for values in weights_of(result).values())


@pytest.mark.parametrize(
    ("configs", "scale"),
    [
        ({"init_loss_scaling": 1024, "decr_ratio": 0.5}, 512),
        ({"decr_every_n_nan_or_inf": 1}, 32768 * 0.64),
        ({"init_loss_scaling": 1000, "incr_every_n_steps": 2, "incr_ratio": 3}, 1000 * 27 * 0.8),
        ({"use_dynamic_loss_scaling": False}, 32768),
    ],
)
def test_each_setting_of_the_factor_acts_and_means_fp16(host, spiked, configs, scale):
    assert host.train(spiked, *strategy(amp=True, amp_configs=configs))[
        "loss_scale"
    ] == pytest.approx(scale)


@pytest.mark.parametrize("mode", [[], COLLECTIVE])
@pytest.mark.effect_of("amp_loss_scaling")
def test_the_factor_survives_a_checkpoint(host, spiked, mode):
    job = [spiked, *mode, *strategy(amp=True, amp_loss_scaling=1000, amp_incr_every_n_steps=7)]
    for epochs in 1, 2:
        host.run("worker", *job, *sets(f"trainer.epochs={epochs}"), "--output", "out")
    whole = host.train(*job, *sets("trainer.epochs=2"))
    assert host.summary()["loss_scale"] == pytest.approx(1000 * 0.8 * 2 * 0.8)
    assert (host.summary()["model_digest"], host.summary()["skipped_steps"]) == (
        whole["model_digest"],
        4,
    )


def test_a_run_that_only_overflows_is_no_success(host, spiked):
    host.start("worker", spiked, *strategy(amp=True, amp_loss_scaling=1e15)).ends(
        2, "every step overflowed"
    )
