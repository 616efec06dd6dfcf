"""A link between two nodes is cut, while both still reach the scheduler."""

import pytest
from harness import ENDLESS, sets, until
from spaces import ip
from test_faults import SOON

NEAR, DOOMED = "10.77.0.1", "10.77.0.3"


@pytest.fixture
def spaces(make_spaces):
    made = make_spaces(2)
    assert ip(f"-n {made[1].name} addr add {DOOMED}/24 dev wire")
    return made


def start_in(space, host, program, *arguments, **variables):
    return host.daemon(program, *arguments, within=space.within, **variables)


@pytest.mark.parametrize(("mode", "program"), [("ps", "pserver"), ("collective", "worker")])
def test_a_cut_link_ends_the_job_with_its_address(host, spaces, mode, program):
    near, far = spaces
    host.variables |= {"MS_SCHED_HOST": NEAR, "MS_CLUSTER_TOKEN": "secret"}
    host.size(*((1, 1) if mode == "ps" else (2, 0)))
    job = host.write_job(
        strategy={"mode": mode}, cluster={"node_timeout": 4, "recovery_timeout": 1}
    )
    daemons = [
        start_in(near, host, "ms-sched", job, *ENDLESS, "--output", "out"),
        start_in(near, host, "worker"),
        start_in(far, host, program, MS_BIND_HOST=DOOMED),
    ]
    until(lambda: "examples/s" in daemons[0].log, "training")
    assert ip(f"-n {far.name} addr del {DOOMED}/24 dev wire")
    for daemon in daemons:
        daemon.ends(1, " 10.77.0.", within=SOON)
    assert "the same command resumes from step" in host.summary()["error"]


def test_of_two_nodes_that_keep_losing_each_other_one_is_dismissed(host, spaces):
    near, far = spaces
    host.variables |= {"MS_SCHED_HOST": NEAR, "MS_CLUSTER_TOKEN": "secret"}
    host.size(1, 2)
    job = host.write_job(cluster={"node_timeout": 4, "replication_factor": 2})
    scheduler = start_in(near, host, "ms-sched", job, *ENDLESS, "--output", "out")
    for program in ("worker", "pserver"):
        start_in(near, host, program)
    doomed = start_in(far, host, "pserver", MS_BIND_HOST=DOOMED)
    scheduler.says("examples/s")
    assert ip(f"-n {far.name} addr del {DOOMED}/24 dev wire")
    doomed.ends(1, "keeps failing", within=SOON)
    assert "returns to" not in scheduler.says("with 1 worker and 1 pserver").log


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
