"""How daemons find each other, and whom they turn away."""

import random
import socket
import struct

import pytest
from harness import ENDLESS, sets, until


def end(*daemons):
    for daemon in daemons:
        daemon.ends()


@pytest.mark.concurrent
def test_daemons_start_in_any_order_and_say_whom_they_await(host):
    job = host.write_job()
    worker = host.daemon("worker", job).says("waiting for the scheduler at 127.0.0.1")
    scheduler = host.daemon("ms-sched", "--output", "out", MS_STRATEGY_FILE=job)
    scheduler.says("waiting for 1 of 1 pserver")
    worker.says("waiting for 1 of 1 pserver")
    assert host.status()["state"] == "joining"
    end(host.daemon("pserver", MS_ROLE="MS_SERVER"), worker, scheduler)
    logs = sorted(path.name for path in (host.folder / "out/logs").iterdir())
    assert logs == ["pserver-0.log", "scheduler.log", "worker-0.log"]


def test_waiting_ends_at_join_timeout(host):
    job = host.write_job(cluster={"join_timeout": 2})
    host.daemon("worker", job).ends(1, "waiting for the scheduler", within=30)
    worker = host.daemon("worker").says("waiting for the scheduler")
    scheduler = host.daemon("ms-sched", job, "--output", "out")
    for daemon in (worker, scheduler):
        daemon.ends(1, "gave up after 2 s of waiting for 1 of 1 pserver", within=30)
    assert host.summary()["status"] == "failed"


@pytest.mark.concurrent
def test_a_node_too_many_is_a_spare_that_can_step_in_before_the_start(host):
    scheduler = host.daemon("ms-sched", host.write_job(), "--output", "out")
    first = host.daemon("worker").says("joined")
    spares = [host.daemon("worker").says("as a spare") for _ in range(2)]
    assert [node["state"] for node in host.status()["nodes"]][1:] == ["spare", "spare"]
    first.popen.kill()
    scheduler.says("takes a free place")
    end(host.daemon("pserver"), scheduler, *spares)
    assert host.summary()["examples"] == 4000


@pytest.mark.parametrize("name", ["localhost", "::1", "[::1]"])
def test_names_and_ipv6(host, name):
    if ":" in name:
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this host has no IPv6 loopback")
    host.variables["MS_SCHED_HOST"] = name
    assert host.train(host.write_job(), workers=1)["status"] == "finished"


def test_the_bound_and_the_advertised_address_can_differ(host):
    scheduler = host.daemon(
        "ms-sched", host.write_job(), *ENDLESS, MS_SCHED_HOST="127.0.0.3", MS_BIND_HOST="127.0.0.1"
    )
    server = host.daemon("pserver", MS_BIND_HOST="127.0.0.2", MS_ADVERTISE_HOST="::ffff:127.0.0.2")
    host.daemon("worker")
    nodes = {node["role"]: node for node in host.await_training()["nodes"]}
    scheduler.says("listening on 127.0.0.1:")
    server.says("listening on 127.0.0.2:")
    assert nodes["pserver"]["address"].startswith("[::ffff:127.0.0.2]:")


def test_a_pserver_that_cannot_be_reached_is_named(host):
    scheduler = host.daemon(
        "ms-sched", host.write_job(cluster={"node_timeout": 3, "recovery_timeout": 1})
    )
    for daemon in (
        host.daemon("pserver", MS_ADVERTISE_HOST="127.0.0.2"),
        host.daemon("worker"),
        scheduler,
    ):
        daemon.ends(1, "cannot reach pserver-0 at 127.0.0.2")


def test_listening_beyond_loopback_needs_protection(host):
    """No host has this address, so a daemon that is allowed to listen fails on binding it."""
    job, elsewhere = host.write_job(), {"MS_BIND_HOST": "192.0.2.1"}
    host.daemon("ms-sched", job, **elsewhere).ends(2, "refusing to listen on 192.0.2.1")
    host.daemon("ms-sched", job, MS_CLUSTER_TOKEN="t", **elsewhere).ends(1, "cannot listen")
    trust = sets("cluster.trust_network=true")
    host.daemon("ms-sched", job, *trust, **elsewhere).ends(1, "cannot listen")
    scheduler = host.daemon("ms-sched", job)
    for daemon in (host.daemon("pserver", **elsewhere), host.daemon("worker"), scheduler):
        daemon.ends(2, "refusing to listen on 192.0.2.1")


def test_a_port_in_use_may_pass(host):
    with socket.create_server(("127.0.0.1", host.variables["MS_SCHED_PORT"])):
        host.daemon("ms-sched", host.write_job()).ends(1, "the port is in use")
        launch = host.start("ms-sched", "launch", "job.yaml", variables=host.variables)
        launch.ends(1, "the port is in use")


@pytest.mark.concurrent
def test_a_node_that_does_not_belong_is_turned_away_and_the_job_goes_on(host):
    job = host.write_job()
    (host.folder / "token").write_text("secret\n")
    host.variables["MS_CLUSTER_TOKEN"] = "secret"
    scheduler = host.daemon("ms-sched", job, "--output", "out")
    host.daemon("worker", MS_CLUSTER_TOKEN="guess").ends(2, "another token")
    host.daemon("pserver", MS_CLUSTER_TOKEN=None).ends(2, "MS_CLUSTER_TOKEN")
    host.daemon("worker", job, *sets("trainer.seed=7")).ends(2, "trainer.seed is 7 here")
    host.daemon("worker", MS_WORKER_NUM=5).ends(2, "MS_WORKER_NUM")
    server = host.daemon("pserver", MS_NODE_ID="only").says("joined")
    host.daemon("pserver", MS_NODE_ID="only").ends(2, "MS_NODE_ID 'only' is in use")
    worker = host.daemon("worker", MS_CLUSTER_TOKEN=None, MS_CLUSTER_TOKEN_FILE="token")
    end(scheduler, server, worker)


def test_distinct_ids_do_not_clash_with_given_names(host):
    host.size(3, 1)
    daemons = [host.daemon("ms-sched", host.write_job(), "--output", "out")]
    daemons += [host.daemon("worker", MS_NODE_ID=id).says("joined") for id in (None, 0, 1)]
    end(*daemons, host.daemon("pserver"))


def test_only_workers_need_the_data(host):
    job = host.write_job()
    scheduler = host.daemon("ms-sched", job, *sets("data.train=/nowhere"), "--output", "out")
    end(host.daemon("pserver"), host.daemon("worker", job), scheduler)
    assert host.summary()["model_digest"] == host.train(job)["model_digest"]


def frame(header, payload_bytes=0):
    return b"FLOT" + struct.pack("<IQ", len(header), payload_bytes) + header


def greeting(version):
    """The FlatBuffer of a Greeting that has only its version."""
    return struct.pack("<IHHHHiI", 12, 6, 8, 4, 0, 8, version)


def test_another_protocol_version_is_refused(host):
    with socket.create_server(("127.0.0.1", host.variables["MS_SCHED_PORT"])) as server:
        server.settimeout(60)
        worker = host.daemon("worker")
        with server.accept()[0] as connection:
            connection.sendall(frame(greeting(99)))
            worker.ends(2, "protocol version 99")


@pytest.mark.concurrent
def test_junk_closes_only_its_own_connection(host):
    daemons = host.cluster(host.write_job(), *ENDLESS, workers=1, servers=1)
    nodes = {node["role"]: node for node in host.await_training()["nodes"]}
    noise = random.Random(1).randbytes(400)
    for port in (host.variables["MS_SCHED_PORT"], int(nodes["pserver"]["address"].split(":")[1])):
        for junk in (
            b"GET / HTTP/1.1\r\nHost: x\r\n\r\n",
            frame(noise),
            frame(b""),
            frame(greeting(99)),
            frame(greeting(2), 2**63),
            b"FLOT" + b"\xff" * 12,
        ):
            with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
                connection.sendall(junk)
                try:
                    while connection.recv(4096):
                        pass
                except ConnectionResetError:
                    continue
    step = host.status()["step"]
    until(lambda: host.status()["step"] > step, "a further step")
    assert all(daemon.popen.poll() is None for daemon in daemons.values())
