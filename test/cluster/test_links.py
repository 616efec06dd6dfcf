"""A link between two nodes is cut, while both still reach the scheduler."""

import ctypes
import os
import shutil
import subprocess

import pytest
from harness import ENDLESS, ROLES, sets, until
from test_faults import SOON

NEAR, FAR, DOOMED = "10.77.0.1", "10.77.0.2", "10.77.0.3"


def ip(words):
    return subprocess.run(["ip", *words.split()], capture_output=True).returncode == 0


@pytest.fixture
def spaces():
    """Two network namespaces, joined by a wire."""
    near, far = (f"flotilla-{os.getpid()}-{side}" for side in ("near", "far"))
    if not (shutil.which("ip") and ip(f"netns add {near}")):
        pytest.skip("network namespaces need root and iproute2")
    try:
        assert ip(f"netns add {far}")
        assert ip(f"-n {near} link add wire type veth peer name wire netns {far}")
        for space, address in ((near, NEAR), (far, FAR), (far, DOOMED)):
            assert ip(f"-n {space} addr add {address}/24 dev wire")
            assert ip(f"-n {space} link set wire up") and ip(f"-n {space} link set lo up")
        yield near, far
    finally:
        for space in (near, far):
            ip(f"netns del {space}")


def start_in(space, host, program, *arguments, **variables):
    def enter():
        assert ctypes.CDLL(None).setns(os.open(f"/run/netns/{space}", os.O_RDONLY), 0) == 0

    variables = {"MS_ROLE": ROLES[program], **host.variables, **variables}
    return host.start(program, *arguments, variables=variables, preexec_fn=enter)


@pytest.mark.parametrize(("mode", "program"), [("ps", "pserver"), ("collective", "worker")])
def test_a_cut_link_ends_the_job_with_its_address(host, spaces, mode, program):
    near, far = spaces
    host.variables |= {"MS_SCHED_HOST": NEAR, "MS_CLUSTER_TOKEN": "secret"}
    host.size(*((1, 1) if mode == "ps" else (2, 0)))
    job = host.write_job(strategy={"mode": mode}, cluster={"node_timeout": 4})
    daemons = [
        start_in(near, host, "ms-sched", job, *ENDLESS, "--output", "out"),
        start_in(near, host, "worker"),
        start_in(far, host, program, MS_BIND_HOST=DOOMED),
    ]
    until(lambda: "examples/s" in daemons[0].log, "training")
    assert ip(f"-n {far} addr del {DOOMED}/24 dev wire")
    for daemon in daemons:
        daemon.ends(1, " at 10.77.0.", within=SOON)
    assert "lost" in host.summary()["error"]


def test_nccl_needs_a_trusted_network_beyond_loopback(host, spaces):
    host.use_stand_in()
    host.variables |= {"MS_SCHED_HOST": NEAR, "MS_CLUSTER_TOKEN": "secret"}
    host.size(2, 0)
    job = host.write_job(strategy={"mode": "collective"})
    for trusted, status, words in ((False, 2, "set cluster.trust_network"), (True, 0, "")):
        trust = sets(f"cluster.trust_network={trusted}")
        daemons = [start_in(spaces[0], host, "ms-sched", job, *trust)]
        for daemon in daemons + [start_in(spaces[0], host, "worker") for _ in range(2)]:
            daemon.ends(status, words)
