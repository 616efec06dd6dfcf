"""`launch --hosts`, through a real sshd in each of three namespaces that share no output folder."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from credentials import make_certificates
from harness import ENDLESS, unpacked, until
from spaces import with_mounts

pytestmark = pytest.mark.unsanitized
AWKWARD = "a b;touch gotcha;'$(x)"


class Site:
    def __init__(self, host, spaces):
        self.host, self.head, self.others = host, spaces[0], spaces[1:]
        folder = host.folder
        for key in ("host_key", "key"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "known").write_text("10.77.0.* " + (folder / "host_key.pub").read_text())
        (folder / "ssh").write_text(
            f"IdentityFile {folder}/key\nUserKnownHostsFile {folder}/known\nUser root\n"
        )
        (folder / "passwd").write_text(
            f"root:*:0:0::{folder}:/bin/sh\nsshd:*:99:99::/:/bin/false\n"
        )
        self.output = folder / AWKWARD / "out"
        self.output.mkdir(parents=True)
        (folder / AWKWARD / "python").symlink_to(host.programs.parent / "python")
        host.programs = shutil.copytree(host.programs, folder / AWKWARD / "bin")
        for space in self.others:
            self.serve(space)

    def serve(self, space):
        folder, sshd = self.host.folder, unpacked("usr/sbin/sshd")
        mounts = with_mounts(
            (None, self.output), (None, "/run"), (folder / "passwd", "/etc/passwd")
        )
        options = (
            f"ListenAddress={space.address}",
            f"AuthorizedKeysFile={folder}/key.pub",
            "StrictModes=no",
        )
        self.host.start(
            sshd,
            *("-Def", "/dev/null", "-h", folder / "host_key", *(f"-o{each}" for each in options)),
            within=[*space.within, *mounts, "sh", "-c", 'mkdir /run/sshd && exec "$@"', "sh"],
            variables={"LD_LIBRARY_PATH": next(sshd.parents[1].glob("lib/*-linux-gnu"))},
        ).says("Server listening")

    def launch(self, hosts, *arguments, program=(), **variables):
        (self.host.folder / "hosts").write_text(hosts)
        arguments += "--hosts=hosts", "--ssh-config=ssh", "--output", self.output
        arguments += ("--", *program) if program else ()
        options = {"within": self.head.within, "variables": variables, "start_new_session": True}
        return self.host.start("ms-sched", "launch", *arguments, **options)

    def daemons(self):
        """The command line of each, by its pid."""
        found = {}
        for space in self.others:
            for pid in subprocess.check_output(["ip", "netns", "pids", space.name]).split():
                try:
                    found[int(pid)] = Path(f"/proc/{int(pid)}/cmdline").read_text().strip("\0")
                except OSError:
                    continue
        return {pid: line for pid, line in found.items() if line in ("worker", "pserver")}


@pytest.fixture
def site(host, make_spaces):
    if not shutil.which("ssh"):
        pytest.skip("ssh is not installed")
    return Site(host, make_spaces(4))


def test_three_hosts_train_the_model_of_one_process(host, site):
    job = host.write_job()
    (host.folder / "train.csv").rename(host.folder / AWKWARD / "train.csv")
    arguments = job, f'--set=data.train="{AWKWARD}/train.csv"'
    hosts = "\ufeff# Three.\r\n10.77.0.2 workers=2\r\n\r\n"
    hosts += "root@10.77.0.3  Servers = 1 slots=1 # Both.\r\n10.77.0.4 servers=1"
    log = site.launch(hosts, *arguments).ends(0, "pserver-1 cannot write to the output folder").log
    assert len(re.findall("joined", log)) == 5
    assert host.summary(site.output)["model_digest"] == host.train(*arguments)["model_digest"]
    assert not list(host.folder.rglob("gotcha"))
    until(lambda: not site.daemons(), "the nodes' end")


def test_programs_run_on_the_hosts_in_the_same_folder(host, site):
    source = """
        import os, sys, flotilla
        flotilla.set_ps_context(enable_ps=True)
        with flotilla.Client() as client:
            client.table("t", 1).push([client.rank], [[1.0]])
            with open(f"rank-{client.rank}", "w") as file:
                print(os.environ["MASTER_ADDR"], os.environ["LOCAL_RANK"], sys.argv[1], file=file)
    """
    program = host.python(source)
    command = "env", f"PYTHONPATH={host.everywhere['PYTHONPATH']}", *program, AWKWARD
    site.launch("10.77.0.2 servers=1\n10.77.0.3\n", program=command).ends()
    assert (host.folder / "rank-1").read_text() == f"10.77.0.2 0 {AWKWARD}\n"
    assert host.summary(site.output)["table_rows"] == 2


def test_a_host_can_take_the_accelerator(host, site):
    job = host.write_job(strategy={"mode": "heter"})
    hosts = "10.77.0.2 workers=1 servers=1\n10.77.0.3 workers=0 accelerators=1\n"
    site.launch(hosts, job).ends(0, "accelerator-0")
    assert host.summary(site.output)["counters"]["accelerator-0"]["batches"] > 0


def test_what_dies_is_started_again_and_ctrl_c_saves(host, site):
    tls = make_certificates(host.folder / AWKWARD / "pki")
    launch = site.launch(
        "10.77.0.2\n10.77.0.3\n",
        host.write_job(checkpoint={"every_steps": 100}),
        *ENDLESS,
        MS_CLUSTER_TOKEN="it's",
        **tls,
    )
    launch.says("saved checkpoint")
    assert sorted(site.daemons().values()) == ["pserver", "worker", "worker"]
    launch.popen.send_signal(signal.SIGHUP)
    launch.says("loaded the certificates again")
    os.kill(next(pid for pid, name in site.daemons().items() if name == "pserver"), signal.SIGKILL)
    launch.says("starting it again").says("returns to checkpoint").says("recovered at")
    os.killpg(launch.pid, signal.SIGINT)
    launch.ends(-signal.SIGINT, "resumes from step")
    assert host.summary(site.output)["recoveries"] == 1
    until(lambda: not site.daemons(), "the nodes' end")


def test_nothing_outlives_a_launch_that_is_killed(host, site):
    launch = site.launch("10.77.0.2\n10.77.0.3\n", host.write_job(), *ENDLESS).says("data:")
    assert site.daemons()
    launch.popen.kill()
    until(lambda: not site.daemons(), "the nodes' end", 60)


def test_a_host_that_cannot_take_part_is_named(host, site):
    job = host.write_job()
    site.launch("10.77.0.2\n10.77.0.1\n", job).ends(
        2, "cannot use 10.77.0.1 over ssh: ssh: connect"
    )
    unshared = make_certificates(site.output / "pki")
    site.launch("10.77.0.2\n", job, **unshared).ends(2, "on 10.77.0.2 cannot run")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a\n-oProxyCommand=x\n", "hosts:2: '-oProxyCommand' is not a host"),
        ("a;b\n", "hosts:1: 'a;b' is not a host"),
        ("a:22\n", "put any port into ssh's configuration"),
        ("a gpus=2\n", "hosts:1: 'gpus' is not known"),
        ("a workers=two\n", "hosts:1: workers is 'two'"),
        ("a workers=3\n", "3 workers in all, but --workers is 2"),
        ("# None.\n", "names no host"),
    ],
)
def test_a_wrong_line_of_the_hosts_file_is_named(host, text, words):
    (host.folder / "hosts").write_text(text)
    host.start(
        "ms-sched",
        "launch",
        host.write_job(),
        "--hosts=hosts",
        "--workers=2",
        variables={"PATH": "/nowhere"},
    ).ends(2, words)
