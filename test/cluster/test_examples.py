"""The very commands and variables of the compose file and the Slurm and Kubernetes examples."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress

import pytest
import yaml
from harness import ROOT, free_port, until
from spaces import with_mounts

pytestmark = pytest.mark.unsanitized
DEPLOY = ROOT / "deploy"


class Containers:
    """Each has a network namespace, a name, its own first process, and the given mounts."""

    def __init__(self, host, spaces):
        self.host, self.free, self.names = host, list(spaces), {}
        self.state, self.etc, self.secrets = (
            host.folder / name for name in ("state", "etc", "run/secrets")
        )
        for folder in (self.state, self.etc / "flotilla", host.folder / "lib/flotilla"):
            folder.mkdir(parents=True)
        (self.etc / "nsswitch.conf").write_text("hosts: files\n")
        subprocess.run([DEPLOY / "make-secrets", self.secrets], check=True, capture_output=True)

    def start(self, name, command, variables):
        space = self.free.pop(0)
        self.names[name] = space
        (self.etc / "hosts").write_text(
            "".join(f"{each.address} {name}\n" for name, each in self.names.items())
        )
        process = self.run(space, command, variables)
        process.space, process.variables = space, variables
        return process

    def run(self, space, command, variables):
        folder = self.host.folder
        mounts = (
            (folder / "lib", "/var/lib"),
            (self.state, "/var/lib/flotilla"),
            (folder / "run", "/run"),
            (self.etc, "/etc"),
        )
        within = [*space.within, *with_mounts(*mounts, pid=True), "env", "-C", "/var/lib/flotilla"]
        return self.host.start(
            "/usr/bin/env",
            *command,
            within=within,
            variables={**variables, "PATH": f"{self.host.programs}:{os.environ['PATH']}"},
        )


def destroy(container):
    """As when its host is lost, nobody is told."""
    container.space.plug(False)
    container.popen.kill()


def test_compose_scales_and_takes_back_daemons_at_new_addresses(host, make_spaces):
    text = (DEPLOY / "compose.yaml").read_text().replace("${ROWS:-2000000}", "20000")
    services = yaml.safe_load(re.sub(r"\$\{\w+:-(.*?)\}", r"\1", text))["services"]
    site = Containers(host, make_spaces(9))
    job = yaml.safe_load((DEPLOY / services["scheduler"]["volumes"][1].split(":")[0]).read_text())
    job["trainer"]["epochs"] = 30
    job |= {"cluster": {"node_timeout": 6}, "checkpoint": {"every_steps": 60}}
    (site.etc / "flotilla/job.yaml").write_text(yaml.safe_dump(job))

    def start(name):
        return site.start(name, services[name]["command"], services[name].get("environment", {}))

    start("data").ends()
    nodes = [
        start(name)
        for name in ["pserver"] * services["pserver"]["deploy"]["replicas"] + ["worker"] * 3
    ]
    scheduler = start("scheduler").says("saved checkpoint")
    destroy(nodes.pop(0))
    nodes.append(start("pserver"))
    for container in (scheduler, nodes[0], nodes[1]):
        site.run(
            container.space, services["worker"]["healthcheck"]["test"][1:], container.variables
        ).ends()
    scheduler.says("recovered at")
    destroy(scheduler)
    scheduler = start("scheduler")
    for container in (scheduler, *nodes):
        container.ends()
    assert "with 3 workers and 2 pservers" in scheduler.log
    (summary,) = (json.loads(file.read_text()) for file in site.state.glob("runs/*/summary.json"))
    alone = host.train(site.etc / "flotilla/job.yaml", f"--set=data.train={site.state}/train.tsv")
    assert summary["model_digest"] == alone["model_digest"]


def test_the_kubernetes_example_trains(host, make_spaces):
    settings, service, *jobs = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    site = Containers(host, make_spaces(sum(job["spec"]["parallelism"] for job in jobs)))
    for name in (host.write_job(), "train.csv", "test.csv"):
        (host.folder / name).rename(site.state / name)
    pods = []
    for job in jobs:
        pod = job["spec"]["template"]
        (container,) = pod["spec"]["containers"]
        variables = (
            settings["data"]
            | {"MS_CLUSTER_TOKEN": "secret"}
            | {each["name"]: each["value"] for each in container["env"]}
        )
        name = (
            service["metadata"]["name"]
            if pod["metadata"]["labels"] == service["spec"]["selector"]
            else "pod"
        )
        pods += [
            site.start(name, container["command"], variables)
            for _ in range(job["spec"]["parallelism"])
        ]
    assert [pod.ends().out for pod in pods][0].startswith("trained    4,000 examples")


def test_the_slurm_example_trains_and_saves_at_the_time_limit(host):
    srun = host.folder / "bin/srun"
    srun.parent.mkdir()
    srun.write_text('#!/bin/sh\nwhile [ "$1" != sh ]; do shift; done\n"$@" & "$@"; wait\n')
    srun.chmod(0o755)
    slurm = {
        "SLURMD_NODENAME": "localhost",
        "SLURM_JOB_ID": free_port(),
        "SLURM_JOB_NUM_NODES": 2,
        "SLURM_CPUS_ON_NODE": 1,
    }
    path = f"{srun.parent}:{host.programs}:{os.environ['PATH']}"
    job = host.write_job(trainer={"epochs": 10**6}, checkpoint={"every_steps": 50})
    batch = host.start(
        DEPLOY / "slurm.sbatch",
        job,
        "out",
        variables=slurm | {"PATH": path},
        start_new_session=True,
    )
    try:
        batch.says("saved checkpoint").popen.terminate()
        batch.ends(-signal.SIGTERM, "resumes from step")
        until(lambda: batch.log.count("stopped by SIGTERM") == 5, "the four nodes")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(batch.pid, signal.SIGKILL)


@pytest.mark.parametrize("program", ["ms-sched", "pserver", "worker"])
def test_the_manual_has_every_command_and_flag(host, program):
    page = (ROOT / f"docs/man/{program}.1").read_text().replace("\\-", "-")
    text = host.run(program, "--help")
    commands = re.findall(r"^  ([a-z]+) ", text.partition("ubcommands:")[2], re.M)
    text += "".join(host.run(program, command, "--help") for command in commands)
    assert "health" in commands
    assert not [word for word in commands + re.findall(r"--[a-z-]+", text) if word not in page]


def test_the_manual_has_every_variable():
    source = (ROOT / "libcore/cluster/variables.cc").read_text()
    known = set(re.findall(r"MS_[A-Z_]+", re.search(r"kKnown =(.*?);", source, re.S)[1]))
    read = "".join(
        file.read_text() for file in [*ROOT.glob("libcore/*/*.cc"), *ROOT.glob("daemons/*.cc")]
    )
    assert set(re.findall(r'variables_?\.\w+\("(MS_[A-Z_]+)"', read)) <= known
    for page in ("docs/man/flotilla.7", "docs/cluster.md"):
        assert not known - set(re.findall(r"MS_[A-Z_]+", (ROOT / page).read_text())), page


def test_compose_serves_a_model(host, make_spaces):
    text = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", (DEPLOY / "compose.yaml").read_text())
    service, site = yaml.safe_load(text)["services"]["serve"], Containers(host, make_spaces(1))
    result = host.train(host.write_job())
    result["model"].rename(site.state / "model")
    server = site.start("serve", service["command"], service["environment"]).says("scoring on")

    def health():
        return site.run(server.space, service["healthcheck"]["test"][1:], server.variables).ends()

    until(lambda: result["model_digest"] in health().out, "its version")
