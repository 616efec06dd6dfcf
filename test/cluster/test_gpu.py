"""Real daemons with `device: cuda`, on the CUDA stand-in."""

import json

import numpy as np
import pytest
from cases import CASES, FOLDER, job_of
from harness import ENDLESS, clicks, sets, shared
from safetensors.numpy import load_file
from test_collective import groups_of
from weights import read_model

CPU = sets("trainer.device=cpu")
COLLECTIVE = sets("strategy.mode=collective")
ASYNC = sets("strategy.sync=false")
EARLY = sets("strategy.enable_backward_optimizer_op_deps=false")
CHANNELS = sets("strategy.nccl_comm_num=2", "strategy.sync_nccl_allreduce=false")


@pytest.fixture
def job(host):
    """Twenty steps of SGD, the last of each epoch short. Rounding has not grown by then."""
    host.use_stand_in()
    job = host.write_job(
        cluster={"recovery_timeout": 0},  # A worker that the stand-in aborts is not awaited.
        trainer={"device": "cuda"},
        optimizer={"type": "sgd", "learning_rate": 0.3},
    )
    host.write_rows(
        "train.csv", [[*r[:3], "" if n % 9 else r[3]] for n, r in enumerate(clicks(600))]
    )
    return job


def assert_same_weights(result, expected):
    actual, _ = read_model(result["model"])
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=1e-5)


@pytest.mark.concurrent
@pytest.mark.parametrize(
    ("workers", "servers", "arguments"),
    [
        pytest.param(0, 0, [], id="alone"),
        pytest.param(0, 0, COLLECTIVE + sets("trainer.host_tables=true"), id="host_tables"),
        pytest.param(3, 2, [], id="ps"),
        pytest.param(2, 1, COLLECTIVE + sets("trainer.thread_num=3"), id="collective"),
        pytest.param(4, 0, COLLECTIVE + groups_of(2) + CHANNELS + EARLY, id="hierarchical"),
        pytest.param(2, 1, sets("parameters=[{name: hidden1.*, home: workers}]"), id="homes"),
    ],
)
def test_gpus_give_the_model_of_the_cpu(host, job, workers, servers, arguments):
    expected = host.train(job, *CPU)
    result = host.train(job, *arguments, workers=workers, servers=servers)
    assert (result["device"], expected["device"]) == ("cuda", "cpu")
    for key in ("examples", "steps", "table_rows"):
        assert result[key] == expected[key]
    assert_same_weights(result, read_model(expected["model"])[0])
    assert result["eval"]["logloss"] == pytest.approx(expected["eval"]["logloss"], abs=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_twenty_steps_match_pytorch(host, name):
    host.use_stand_in()
    result = host.train(*job_of(name), *sets("trainer.device=cuda"))
    assert_same_weights(result, load_file(FOLDER / f"{name}.safetensors"))


@pytest.mark.parametrize(("workers", "servers"), [(0, 0), (2, 1)])
def test_a_run_repeats_its_bits_however_many_threads_parse(host, job, workers, servers):
    host.write_rows("train.csv", clicks(20_000))
    common = COLLECTIVE + sets("trainer.batch_size=500", "trainer.shuffle_window=1000")
    changes = (
        [],
        sets("trainer.thread_num=5"),
        sets("trainer.thread_num=4", "data.in_memory=true"),
    )
    results = [host.train(job, *common, *c, workers=workers, servers=servers) for c in changes]
    assert len({result["model_digest"] for result in results}) == 1


@pytest.mark.concurrent
@pytest.mark.parametrize(("workers", "servers"), [(0, 0), (2, 2)])
def test_asynchronous_training(host, job, workers, servers):
    host.write_rows("train.csv", clicks(1500))
    adam = sets("optimizer={type: adam, learning_rate: 0.01}")
    result = host.train(job, *ASYNC, *adam, workers=workers, servers=servers)
    assert (result["examples"], result["eval"]["examples"]) == (3000, 501)
    assert result["eval"]["auc"] > 0.65


def test_a_cpu_and_a_gpu_can_share_pservers_but_not_an_allreduce(host, job):
    host.size(2, 1)
    for mode, status, words in (([], 0, ""), (COLLECTIVE, 2, "cannot join the two")):
        daemons = [host.daemon("ms-sched", job, *mode), host.daemon("pserver")]
        for daemon in [*daemons, host.daemon("worker"), host.daemon("worker", *CPU)]:
            daemon.ends(status, words)


def test_models_move_between_devices(host, job):
    still = sets("optimizer.learning_rate=0")
    for first, second in (([], CPU), (CPU, [])):
        trained = host.train(job, *first)
        moved = host.train(job, *second, *still, *sets(f"trainer.init_from={trained['model']}"))
        assert moved["model_digest"] == trained["model_digest"]


def test_tf32_rounds_the_products(host, job):
    exact, rounded = host.train(job), host.train(job, *sets("trainer.tf32=true"))
    assert rounded["model_digest"] != exact["model_digest"]
    assert rounded["eval"]["logloss"] == pytest.approx(exact["eval"]["logloss"], abs=1e-2)


@pytest.mark.parametrize(("workers", "servers"), [(0, 0), (2, 1)])
def test_a_steady_step_allocates_nothing_and_replays_graphs(host, job, workers, servers):
    def counts(epochs):
        folder = host.folder / f"counts-{epochs}"
        folder.mkdir()
        host.use_stand_in(STAND_IN_COUNTS=folder)
        arguments = COLLECTIVE + sets(f"trainer.epochs={epochs}")
        host.train(job, *arguments, workers=workers, servers=servers)
        each = [json.loads(path.read_text()) for path in folder.glob("*.json")]
        return {key: sum(process[key] for process in each) for key in each[0]}

    host.write_rows("train.csv", clicks(640))
    short, long = counts(2), counts(4)
    for key in ("device_allocations", "pinned_allocations", "kernel_launches"):
        assert long[key] == short[key], key
    assert long["graph_launches"] > short["graph_launches"]
    assert long["captured_nccl_calls"] == 0


@pytest.mark.parametrize(("gpus", "workers", "cards"), [(3, 3, 3), (2, 4, 2)])
def test_launch_shares_the_gpus_out(host, job, gpus, workers, cards):
    host.use_stand_in(STAND_IN_GPUS=gpus)
    arguments = [job, *COLLECTIVE, *ENDLESS, f"--workers={workers}"]
    launch = host.start("ms-sched", "launch", *arguments, variables=host.variables)
    devices = [node["device"] for node in host.await_training()["nodes"]]
    assert len(set(devices)) == cards and "cpu" not in devices
    launch.popen.terminate()
    launch.ends(-15)


@pytest.mark.parametrize(
    ("variables", "device", "cause"),
    [
        ({"STAND_IN_DRIVER": 0}, "cuda", "no NVIDIA driver"),
        ({"STAND_IN_GPUS": 0}, "cuda", "has no GPU"),
        ({"STAND_IN_GPUS": 2}, "cuda:2", "has 2 GPUs"),
        ({"FLOTILLA_CUDA_PLUGIN": "none.so"}, "cuda", "no CUDA plug-in at none.so"),
        ({"FLOTILLA_CUDA_PLUGIN": "job.yaml"}, "cuda", "plug-in does not load"),
    ],
)
def test_a_missing_gpu_is_named(host, job, variables, device, cause):
    host.use_stand_in(**variables)
    host.start("worker", job, *sets(f"trainer.device={device}")).ends(2, cause)
    if device == "cuda":
        log = host.start("worker", job, *sets("trainer.device=auto")).ends(0, cause).log
        assert "device of worker-0: cpu, as " in log


def test_a_run_does_not_drop_to_the_cpu_unasked(host, job):
    auto = [job, *sets("trainer.device=auto"), "--output", "out"]
    host.write_rows("test.csv", [["?"]])
    host.start("worker", *auto).ends(2, "test.csv:2")
    host.write_rows("test.csv", clicks(10))
    host.use_stand_in(STAND_IN_GPUS=0)
    for _ in range(2):
        host.start("worker", *auto).ends(2, "this run was on GPUs")
    host.run("worker", *auto, *CPU)


def test_running_out_of_memory_names_what_did_not_fit(host, job):
    host.use_stand_in(STAND_IN_MEMORY_MB=60)
    wide = host.start("worker", job, *sets("model.hidden=[30000]", "trainer.batch_size=150"))
    wide.ends(2, "no room for the activations of 600 rows, at their widest in 'hidden1' [30000]")

    host.write_rows("train.csv", [[n % 2, 0, n, 0] for n in range(40_000)])
    many = sets("model={preset: fm, embedding_dim: 256}", "trainer.batch_size=100")
    log = host.start("worker", job, *many).ends(2, "no room for the table 'user' to grow to").log
    assert "of 60 MiB are free" in log
    in_host = host.train(job, *many, *sets("trainer.host_tables=true", "trainer.epochs=1"))
    assert in_host["table_rows"] == 40_001


@pytest.mark.unsanitized
@pytest.mark.parametrize("mode", [[], COLLECTIVE], ids=["ps", "collective"])
def test_adult(host, mode):
    host.use_stand_in()
    shared("data/adult/adult.data")
    arguments = mode + sets("trainer.device=cuda")
    result = host.train(shared("jobs/adult.yaml"), *arguments, workers=2, servers=1)
    assert result["examples"] == 97683
    assert result["eval"]["auc"] >= 0.924
