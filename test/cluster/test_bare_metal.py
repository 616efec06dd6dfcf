"""Other systems' variables, chosen addresses, folders that are not shared, and limits."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import yaml
from credentials import make_certificates
from harness import ENDLESS, clicks, free_port, sets, until
from spaces import with_mounts


def apart(host):
    """For a node that has no output folder."""
    (host.folder / "out").mkdir(exist_ok=True)
    return with_mounts((None, host.folder / "out"))


def test_ps_lites_variables_alone_make_a_cluster(host):
    port = free_port()
    common = {
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": free_port(),
        "DMLC_NUM_WORKER": 1,
        "DMLC_NUM_SERVER": 1,
    }
    daemons = [
        host.start(
            "ms-sched",
            host.write_job(),
            variables=common | {"DMLC_ROLE": "scheduler", "MS_RECOVERY_PATH": "out"},
        ),
        host.start("worker", variables=common | {"DMLC_ROLE": "worker", "DMLC_INTERFACE": "lo"}),
        host.start(
            "pserver",
            variables=common | {"DMLC_ROLE": "server", "DMLC_NODE_HOST": "127.0.0.5", "PORT": port},
        ),
    ]
    assert f"listening on 127.0.0.5:{port}" in [daemon.ends().log for daemon in daemons][-1]
    assert host.summary()["status"] == "finished"


def test_mindspores_variables_come_between_the_file_and_the_flags(host):
    job = host.write_job(cluster={"join_timeout": 1, "node_timeout": 2})

    def resolved(*arguments, **variables):
        return yaml.safe_load(
            host.start("ms-sched", "check", job, *arguments, variables=variables).ends().out
        )

    found = resolved(
        *sets("cluster.node_timeout=7"),
        MS_TOPO_TIMEOUT=1800,
        MS_NODE_TIMEOUT=5,
        MS_ENABLE_RECOVERY=0,
        MS_RECOVERY_INTERVAL=9,
    )
    assert [found["cluster"][f"{key}_timeout"] for key in ("join", "node", "recovery")] == [
        1800,
        7,
        0,
    ]
    assert found["checkpoint"]["every_seconds"] == 9
    assert resolved(MS_NODE_TIMEOUT=5)["cluster"]["node_timeout"] == 5
    assert resolved(MS_DISABLE_HEARTBEAT=1)["cluster"]["node_timeout"] == 86400


def test_mindspores_variables_pace_the_calls_to_the_scheduler(host):
    with socket.create_server(("127.0.0.1", host.variables["MS_SCHED_PORT"])) as mute:
        mute.setblocking(False)

        def calls(**variables):
            host.daemon("pserver", MS_TOPO_TIMEOUT=2, **variables).ends(1, "gave up after 2 s")
            count = 0
            try:
                while not mute.accept()[0].close():
                    count += 1
            except BlockingIOError:
                return count

        assert calls() == 1
        assert calls(MS_RECEIVE_MSG_TIMEOUT=0.1) > 1
        assert (
            calls(MS_RECEIVE_MSG_TIMEOUT=0.1, MS_RETRY_INTERVAL_LOWER=3, MS_RETRY_INTERVAL_UPPER=5)
            == 1
        )
    scheduler = host.daemon("ms-sched", host.write_job())
    node = host.daemon("pserver", MS_HEARTBEAT_RETRY_TIMEOUT=0.5).says("joined")
    scheduler.popen.kill()
    node.ends(1, "gave up after 0.5 s")


def test_nodes_share_a_range_of_ports_and_say_their_outer_numbers(host):
    first = free_port()
    host.size(1, 3)
    host.daemon("ms-sched", host.write_job())
    ranged = {
        "MS_NODE_PORT": f"{first}-{first + 9}",
        "MS_ADVERTISE_HOST": "outer",
        "MS_ADVERTISE_PORT": 100,
    }
    ports = [
        int(
            re.search(
                r"listening on \S+:(\d+)", host.daemon("pserver", **ranged).says("listening").log
            )[1]
        )
        for _ in range(2)
    ]
    assert first <= ports[0] < ports[1] <= first + 9
    outer = [f"outer:{100 + port - first}" for port in ports]
    until(lambda: [node["address"] for node in host.status()["nodes"]] == outer, "their addresses")
    host.daemon("pserver", MS_NODE_PORT=ports[0]).ends(1, "choose another MS_NODE_PORT")


@pytest.mark.parametrize("pair", ["worker-pserver", "worker-worker", "pserver-pserver"])
def test_two_nodes_that_cannot_meet_are_named_at_the_start(host, pair):
    caller, callee = pair.split("-")
    mode, size = (
        ("collective", (2, 0)) if callee == "worker" else ("ps", (1, 1 + (caller == "pserver")))
    )
    host.size(*size)
    job = host.write_job(
        strategy={"mode": mode}, cluster={"node_timeout": 2, "replication_factor": size[1] or 1}
    )
    scheduler = host.daemon("ms-sched", job, "--output=out")
    for program in {"worker", caller}:
        host.daemon(program, MS_NODE_ID=0)
    host.daemon(callee, MS_NODE_ID="far", MS_ADVERTISE_HOST="127.0.0.9")
    scheduler.says(f"warning: {caller}-0: cannot reach far at 127.0.0.9")
    if caller == "pserver":
        scheduler.says("is dismissed: its link to")
    else:
        scheduler.ends(1, "error: worker-0: cannot reach far at", within=60)


def test_a_worker_behind_nat_reaches_its_own_shards(host):
    host.size(1, 0)
    host.daemon("ms-sched", host.write_job(strategy={"mode": "collective"}))
    host.daemon("worker", MS_ADVERTISE_HOST="127.0.0.9").ends()


@pytest.mark.parametrize(
    ("mode", "servers"), [pytest.param("ps", 2, marks=pytest.mark.concurrent), ("collective", 0)]
)
def test_checkpoints_and_the_model_travel_through_the_scheduler(host, mode, servers):
    host.variables |= make_certificates(host.folder / "pki")
    host.size(2, servers)
    job = host.write_job(
        strategy={"mode": mode},
        model={"embedding_dim": 256, "hidden": [8]},
        optimizer={"average": {"rate": 0.5}},
        trainer={"batch_size": 250},
    )
    host.write_rows(
        "train.csv", [[*row[:2], f"u{n}", row[3]] for n, row in enumerate(clicks(3000))]
    )
    for epochs in (1, 2):
        arguments = job, *sets(f"trainer.epochs={epochs}")
        scheduler = host.daemon("ms-sched", *arguments, "--output=out")
        for node in [
            host.daemon(name, within=apart(host)) for name in ["worker"] * 2 + ["pserver"] * servers
        ]:
            node.ends()
        scheduler.ends(0, "will travel through the scheduler")
    assert "resuming from checkpoint" in scheduler.log
    alone = host.train(*arguments)
    assert [host.summary()[key] for key in ("model_digest", "eval")] == [
        alone["model_digest"],
        alone["eval"],
    ]
    host.run("ms-sched", "inspect", "out")


def test_a_node_with_no_folder_finds_a_damaged_checkpoint(host):
    job = host.write_job(checkpoint={"every_steps": 32})
    host.run("worker", job, "--output=out")
    part = host.folder / "out/checkpoints/step-00000064/part-0.bin"
    part.write_bytes(part.read_bytes()[:-8] + b"spoiled!")
    arguments = job, *sets("trainer.epochs=3")
    daemons = [host.daemon("ms-sched", *arguments, "--output=out")]
    daemons += [host.daemon(name, within=apart(host)) for name in ("worker", "pserver")]
    daemons[0].ends(0, "does not match its checksum")
    assert host.summary()["model_digest"] == host.train(*arguments)["model_digest"]


def test_a_cgroups_quota_sets_the_threads_and_its_memory_stops_the_job_in_time(host):
    if len(os.sched_getaffinity(0)) < 2 or "0::" not in Path("/proc/self/cgroup").read_text():
        pytest.skip("it needs two cores, and a kernel with cgroups of version 2")
    group = host.folder / "cgroup"
    group.mkdir()
    files = {
        "cpu.max": "50000 100000",
        "memory.max": 10**9,
        "memory.swap.max": 0,
        "memory.stat": "anon 1\nfile 999999999",
    }
    for name, text in files.items():
        (group / name).write_text(f"{text}\n")
    scheduler = host.daemon("ms-sched", host.write_job(), *ENDLESS, "--output=out")
    host.daemon("pserver")
    host.daemon("worker", within=with_mounts((group, "/sys/fs/cgroup"))).says("4 lanes on 1 thread")
    host.await_training()
    (group / "memory.stat").write_text("anon 900000000\nfile 5\nshmem 60000000\n")
    scheduler.ends(2, "memory limit of its control group, 1")
    assert "resumes from step" in host.summary()["error"] and host.summary()["node"] == "worker-0"


@pytest.mark.unsanitized
def test_as_the_first_process_of_a_container_it_ends_at_a_signal(host):
    first = host.train(host.write_job())
    daemon = host.start(
        "worker", "job.yaml", *ENDLESS, "--output=out", within=with_mounts(pid=True)
    ).says("data:")
    reader = host.start(
        "worker",
        "predict",
        first["model"],
        "-",
        within=with_mounts(pid=True),
        stdin=subprocess.PIPE,
    )
    for process in (daemon, reader):
        child = int(
            until(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text, "its child")
        )
        status = Path(f"/proc/{child}/status")
        until(
            lambda status=status: re.search(
                r"worker.*SigCgt:\s*\w*[4-7c-f]\w{3}\n", status.read_text(), re.S
            ),
            "a handler",
        )
        os.kill(child, signal.SIGTERM)
        process.ends(128 + signal.SIGTERM)
    assert "stopped by SIGTERM" in host.summary()["error"]
