"""Pipe commands, data that is not counted, and data that is on one worker's disk."""

import os
import subprocess

import pytest
from harness import clicks, sets, until

ASYNC = "strategy={sync: false, async: true"
MODES = {
    "sync": "strategy.sync=true",
    "collective": "strategy.mode=collective",
    "async": ASYNC + "}",
    "geo": ASYNC + ", async_k_step: 4}",
    "stale": ASYNC + ", max_staleness: 2}",
    "half": ASYNC + ", use_thread_barrier: true}",
}
SIZES = [700, 0, 33, 1, 450, 16]


def write_parts(host, sizes=SIZES, folder="parts"):
    for number, size in enumerate(sizes):
        host.write_rows(f"{folder}/{number}.csv", clicks(size, seed=size))


def is_gone(pid):
    stat = f"/proc/{pid}/stat"
    return not os.path.exists(stat) or subprocess.run(["grep", "-q", ") Z", stat]).returncode == 0


def test_a_pipe_command_stands_for_each_file(host):
    job = host.write_job(trainer={"shuffle": False})
    plain = host.train(job)
    for name in ("train.csv", "test.csv"):
        host.write(f"odd '$(name)/{name}", (host.folder / name).read_text().replace(",", "#"))
    folder = {"train": "odd*/train.csv", "eval": "odd*/test.csv"}
    for command in ("tr '#' ,", 'test -z "$MS_CLUSTER_TOKEN" && sed "s/#/,/g" "$1" | gzip'):
        host.everywhere |= {"MS_CLUSTER_TOKEN": "a secret of the cluster"}
        piped = host.train(
            job, host.write_yaml("pipe.yaml", data=folder | {"pipe_command": command}), workers=2
        )
        assert piped["model_digest"] == plain["model_digest"]
        assert piped["eval"] == pytest.approx(plain["eval"], 1e-6)
    scores = (
        host.start("worker", "predict", piped["model"], "test.csv").ends(0, "which is not run").out
    )
    assert scores == host.run(
        "worker",
        "predict",
        piped["model"],
        "odd*/test.csv",
        *sets("data.pipe_command=tr '\\043' ,"),
    )


def test_commands_read_other_urls(host):
    write_parts(host)
    host.write("parts/_SUCCESS", "junk")
    commands = {
        "pipe_command": 'cat "${1#hdfs://}"',
        "list_command": 'ls -d "${1#hdfs://}"/* | sed "s|^|hdfs://|"',
    }
    job = host.write_job(data={"train": "hdfs://parts", "eval": None})
    host.start("worker", job).ends(2, "set data.pipe_command")
    assert host.train(job, host.write_yaml("pipe.yaml", data=commands))["examples"] == 2 * sum(
        SIZES
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("head -100; echo no more >&2; exit 3", "exited with status 3: no more"),
        ("false | cat", "exited with status 1"),
        ("no-such-command", "not found"),
        ("cat; kill -9 $$", "was ended by SIGKILL"),
        ("cat; test ! -e ran && touch ran", "exited with status 1"),
        ("cat; test -e ran && echo 1,2,3,4; touch ran", "changed while it was being read"),
    ],
)
def test_a_command_that_fails_is_no_short_epoch(host, command, cause):
    job = host.write_job(data={"pipe_command": command, "eval": None, "max_bad_rows": 10**6})
    host.start("worker", job).ends(2, cause)


def test_a_command_that_hangs_is_named_and_ended(host):
    job = host.write_job(
        data={"pipe_command": "sleep 600 & echo $! >pid; wait"}, cluster={"progress_timeout": 2}
    )
    host.start("worker", job).ends(1, "has given nothing for 1.6 s")
    until(lambda: is_gone((host.folder / "pid").read_text().strip()), "the end of the command", 10)


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param(mode, marks=pytest.mark.concurrent) if mode in ("sync", "async") else mode
        for mode in MODES
    ],
)
def test_streaming_reads_each_file_once_an_epoch(host, mode):
    write_parts(host)
    data = {"train": "parts", "stream": True, "pipe_command": 'echo "$1" >>opened; cat'}
    job = host.write_job(data=data, trainer={"shuffle_window": 64}), *sets(MODES[mode])
    result = host.train(*job, workers=2)
    assert (result["examples"], result["eval"]["examples"], result["steps"]) == (
        2 * sum(SIZES),
        501,
        2 * 72,
    )
    assert len((host.folder / "opened").read_text().split()) == 2 * len(SIZES) + 1
    assert result["eval"]["auc"] > 0.65
    if mode in ("sync", "collective"):
        assert host.train(*job)["model_digest"] == result["model_digest"]


def test_one_lane_streams_as_it_counts_and_a_named_pipe_will_do(host):
    job = host.write_job(trainer={"lanes": 1, "shuffle": False, "epochs": 1})
    os.mkfifo(host.folder / "pipe")
    host.start("worker", job, *sets("data.train=pipe")).ends(2, "set data.stream")
    with subprocess.Popen(
        ["dd", "if=train.csv", "of=pipe", "status=none"], cwd=host.folder
    ) as writer:
        try:
            streamed = host.train(job, *sets("data.train=pipe", "data.stream=true"))
        finally:
            writer.kill()
    assert streamed["model_digest"] == host.train(job)["model_digest"]
    host.start("worker", job, *sets("data.stream=true", "optimizer.schedule=cosine")).ends(
        2, "needs the rows to be counted"
    )


def test_a_stream_survives_a_kill_and_a_stop(host):
    write_parts(host)
    host.write_rows("parts/bad.csv", [*clicks(300), ["?"], *clicks(300)])
    data = {"train": "parts", "stream": True, "eval": None, "holdout": 0.2, "max_bad_rows": 1}
    job = host.write_job(data=data, trainer={"shuffle_window": 64, "epochs": 60})
    daemons = host.cluster(job)
    host.await_training()
    daemons["worker-1"].popen.kill()
    host.daemon("worker", MS_NODE_ID=1)
    daemons["scheduler"].says("recovered at step").popen.terminate()
    daemons["scheduler"].ends(-15, "resumes from step")
    host.run("worker", job, "--output", "out")
    calm = host.train(job)
    assert [host.summary()[key] for key in ("model_digest", "steps", "eval", "bad_rows")] == [
        calm["model_digest"],
        calm["steps"],
        calm["eval"],
        1,
    ]
    assert len((host.folder / "out/rejects.jsonl").read_text().splitlines()) == 1
    assert "its rows were streamed" in host.run("ms-sched", "inspect", "out")
    host.start("worker", job, "--output", "out", *sets("trainer.epochs=151")).ends(
        2, "trainer.epochs"
    )


def local_cluster(host, job, disks, output):
    host.size(len(disks), 1)
    daemons = [host.daemon("ms-sched", *job, "--output", output), host.daemon("pserver")]
    return daemons + [host.daemon("worker", *sets(f"data.train={disk}")) for disk in disks]


@pytest.mark.parametrize(
    "more", ["data.stream=false", "data.stream=true", "data.features.price.transform=standardize"]
)
def test_local_files_are_each_trained_once_whoever_has_them(host, more):
    write_parts(host, [900, 100], "a")
    write_parts(host, [301], "b")
    job = host.write_job(data={"local": True, "train": "nowhere"}), *sets(more)
    for disks in ("ab", "baa"):
        for daemon in local_cluster(host, job, disks, disks):
            daemon.ends()
        assert (host.summary(disks)["examples"], host.summary(disks)["eval"]["examples"]) == (
            2 * 1301,
            501,
        )
    assert host.summary("ab")["model_digest"] == host.summary("baa")["model_digest"]


def test_a_local_workers_place_is_kept_for_its_files(host):
    for disk, size in (("a", 900), ("b", 300), ("c", 200)):
        write_parts(host, [size], disk)
    job = [
        host.write_job(
            data={"local": True, "train": "nowhere", "eval": None, "holdout": 0.2},
            trainer={"epochs": 200},
        )
    ]
    local_cluster(host, job, "ab", "calm")[0].ends()
    scheduler, _, _, second = local_cluster(host, job, "ab", "out")
    host.await_training()
    second.popen.kill()
    scheduler.says("waiting for a worker with local data that is gone")
    host.daemon("worker", *sets("data.train=c")).ends(2, "needs the very files")
    host.daemon("worker", *sets("data.train=b"))
    scheduler.ends()
    assert host.summary()["model_digest"] == host.summary("calm")["model_digest"]
    assert host.summary()["examples"] / 200 + host.summary()["eval"]["examples"] == 1200
    host.variables["MS_SCHED_PORT"] += 1
    local_cluster(host, [*job, *sets("data.local=false")], "ab", "other")[0].ends(
        2, "or set data.local"
    )


def test_local_pipes_at_one_path_are_each_read(host):
    writers = []
    for disk, size in (("a", 900), ("b", 300)):
        host.write_rows(f"{disk}/rows", clicks(size))
        os.mkfifo(host.folder / disk / "pipe")
        writers.append(subprocess.Popen(["cp", "rows", "pipe"], cwd=host.folder / disk))
    data = {"train": "/proc/self/cwd/pipe", "local": True, "stream": True}
    job = host.write_job(data=data, trainer={"epochs": 1})
    host.size(2, 1)
    daemons = [host.daemon("ms-sched", job, "--output=out"), host.daemon("pserver")]
    daemons += [host.daemon("worker", within=["env", "-C", host.folder / disk]) for disk in "ab"]
    try:
        daemons[0].ends()
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    assert host.summary()["examples"] == 1200
