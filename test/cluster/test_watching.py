"""Stats, dumps, the check for NaN, and times."""

import json
import re
from collections import Counter

import numpy as np
import pytest
import xxhash
from endless import Endless
from harness import clicks, sets
from weights import read_model

HEADER = ("label", "price", "user", "item", "key", "note")
MODES = {
    "sync": [],
    "collective": ["strategy.mode=collective"],
    "downpour": ["strategy.sync=false", "trainer.device_worker=downpour"],
}


def write_dumping_job(host, **trainer):
    job = host.write_job(
        data={"id": "key"},
        trainer={"dump_fields": ["label"], "dump_fields_path": "dumps", "thread_num": 2} | trainer,
    )
    host.write_rows("train.csv", [[*r, f"k{n}", ""] for n, r in enumerate(clicks(2000))], HEADER)
    return job


def dumped(host):
    files = sorted((host.folder / "dumps").iterdir())
    return [line.split("\t") for file in files for line in file.read_text().splitlines()]


@pytest.mark.concurrent
@pytest.mark.parametrize("mode", MODES)
def test_stats_are_exact_and_each_row_is_dumped_once_an_epoch(host, mode):
    job = write_dumping_job(host, stat_vars=["label", "dense_input", "score"], lanes=5)
    changes = sets(*MODES[mode], "data.dense_transform=none", "trainer.dump_fields=[label, score]")
    stats = host.train(job, *changes, workers=3, servers=2)["stats"]
    rows = clicks(2000)
    assert [stats["label"], stats["dense_input"]] == [2 * sum(r[i] for r in rows) for i in (0, 1)]
    assert isinstance(stats["label"], int)
    lines = dumped(host)
    assert Counter(tuple(line[:3]) for line in lines) == {
        (f"k{n}", "", f"label:1:{row[0]}"): 2 for n, row in enumerate(rows)
    }
    assert stats["score"] == pytest.approx(sum(float(line[3][8:]) for line in lines), abs=0.01)
    names = [file.name for file in (host.folder / "dumps").iterdir()]
    assert Counter(name[:8] for name in names) == {"part-000": 6, "part-001": 5, "part-002": 5}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_dumps_hold_the_values_of_the_model(host, device):
    if device == "cuda":
        host.use_stand_in()
    job = write_dumping_job(
        host,
        dump_fields=["score", "embedding"],
        dump_param=["deep.weight"],
        epochs=1,
        device=device,
    )
    host.write_rows("train.csv", clicks(200))
    result = host.train(job, *sets("optimizer.learning_rate=0", "data.id=null"))
    lines = dumped(host)
    rows = sorted((line for line in lines if len(line) > 1), key=lambda line: int(line[0]))
    scores = np.loadtxt(host.run("worker", "predict", result["model"], "train.csv").splitlines())
    np.testing.assert_allclose([float(row[2][8:]) for row in rows], scores, rtol=1e-4)
    assert {(*row[3].split(":")[:2], row[3].count(":")) for row in rows} == {
        ("embedding", "32", 33)
    }
    weights = dict(line[0].split(":", 1) for line in lines if len(line) == 1)
    assert sorted(weights) == [f"({step},deep.weight)" for step in range(4)]
    expected = read_model(result["model"])[0]["deep.weight"][0]
    np.testing.assert_allclose([*map(float, weights["(3,deep.weight)"].split(":"))], expected, 1e-5)


def test_users_text_stays_on_its_line(host):
    job = write_dumping_job(host, epochs=1)
    host.write_rows("train.csv", [[1, 2, 3, 4, '"a\tb"', '"c\r\nd\\n"']], HEADER)
    host.train(job, *sets("data.content=note"))
    assert dumped(host) == [["a\\tb", "c\\r\\nd\\\\n", "label:1:1"]]


def test_rows_are_sampled_by_their_id_or_anew_in_each_epoch(host):
    job = write_dumping_job(host, enable_random_dump=True, dump_interval=10)
    host.train(job)
    seen = Counter(line[0] for line in dumped(host))
    assert 320 < seen.total() < 480
    assert len(seen) > 0.9 * seen.total()
    host.train(job, *sets("trainer.random_with_lineid=true"))
    chosen = [f"k{n}" for n in range(2000) if xxhash.xxh64_intdigest(f"k{n}".encode()) % 10 == 0]
    assert Counter(line[0] for line in dumped(host)) == dict.fromkeys(chosen, 2)


@pytest.mark.parametrize(("files", "expected"), [(2, 3), (7, 7)])
def test_workers_share_out_the_files_of_a_user_s_name(host, files, expected):
    job = write_dumping_job(host, dump_file_num=files, user_define_dump_filename="day 1")
    host.train(job, workers=3)
    names = sorted(file.name for file in (host.folder / "dumps").iterdir())
    assert names == [f"part-day 1-{n:05}" for n in range(expected)]
    assert len(dumped(host)) == 4000


def test_a_resumed_job_adds_to_its_dumps_and_drops_a_torn_line(host):
    job = write_dumping_job(host, dump_file_num=1)
    for epochs in 1, 2:
        host.run("worker", job, *sets(f"trainer.epochs={epochs}"), "--output=out")
        with (host.folder / "dumps/part-000-00000").open("a") as file:
            file.write("k1\t" * (epochs == 1))
    assert set(Counter(map(tuple, dumped(host))).values()) == {2}


def test_a_dump_that_cannot_be_written_ends_the_job(host):
    job = write_dumping_job(host, dump_file_num=1)
    (host.folder / "dumps").mkdir()
    (host.folder / "dumps/part-000-00000").symlink_to("/dev/full")
    host.start("worker", job).ends(1, "part-000-00000: No space left")


def test_stats_on_workers_outlast_a_death(host):
    run = Endless(host, "collective", "trainer.stat_vars=[deep]", servers=1)
    run.kill("worker-0")
    host.daemon("worker")
    run.advance()
    arguments = [run.job, *sets("trainer.stat_vars=[deep]")]
    arguments += sets(f"trainer.epochs={run.stop()['steps'] // 32 + 1}")
    host.run("worker", *arguments, "--output=out")
    assert host.summary()["stats"] == host.train(*arguments)["stats"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("{name: 'hidden*.weight', initializer: {scale: 1e30}}", "output of the layer 'hidden2'"),
        (
            "{name: deep.bias, optimizer: {rate_multiplier: 1e38, learning_rate: 1e9}}",
            "parameter 'deep.bias'",
        ),
        (
            "{name: hidden1.*, initializer: {scale: 1e-30}},"
            "{name: hidden2.weight, initializer: {scale: 1e30}},"
            "{name: deep.weight, initializer: {scale: 1e30}}",
            "gradient of the layer 'hidden1'",
        ),
    ],
)
def test_check_nan_names_the_first_bad_tensor(host, device, rules, words):
    if device == "cuda":
        host.use_stand_in()
    job = host.write_job(trainer={"check_nan": True, "device": device})
    host.start("worker", job, *sets(f"parameters=[{rules}]")).ends(2, f"the {words} is NaN")


@pytest.mark.concurrent
def test_debug_times_every_op_and_phase_and_changes_nothing(host):
    job = host.write_job(trainer={"thread_num": 2})
    watching = sets("trainer={debug: true, trace: traces, check_nan: true}")
    log = host.start("worker", job, *watching, "--output=out").ends().log
    assert host.summary()["model_digest"] == host.train(job)["model_digest"]
    phases = ["read", "pull", "compute", "push", "wait"]
    assert re.findall(r"(\w+) [\d.]+ ms \(\d+%\)", log)[:5] == phases
    assert re.search(r"hidden1 forward [\d.]+ ms, backward [\d.]+ ms", log)
    events = json.loads((host.folder / "traces/trace-1-000.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event["cat"] == "phase"} == set(phases)
    assert sum(event["name"] == "deep backward" for event in events) == 4 * 64
    assert {(event["ph"], event["tid"]) for event in events} == {("X", 1), ("X", 2)}
