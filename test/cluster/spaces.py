"""Network namespaces of our own, each wired to one switch."""

import ctypes
import os
import secrets
import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest


def ip(words):
    return subprocess.run(["ip", *words.split()], capture_output=True).returncode == 0


def with_mounts(*mounts, pid=False):
    """A command that runs the rest of its arguments with mounts of its own.

    Each is a source, or None for an empty folder, and its place.
    """
    own = ["unshare", "--mount", *(["--pid", "--fork", "--kill-child", "--mount-proc"] * pid)]
    if subprocess.run([*own, "true"], capture_output=True).returncode != 0:
        pytest.skip("mount namespaces need root")
    kinds = [
        (["--bind", source] if source else ["-t", "tmpfs", "none"], at) for source, at in mounts
    ]
    words = [shlex.join(map(str, ["mount", *kind, at])) for kind, at in kinds]
    return [*own, "sh", "-c", " && ".join([*words, 'exec "$@"']), "sh"]


class Space:
    def __init__(self, switch, number):
        self.switch, self.port = switch, f"port{number}"
        self.name, self.address = f"{switch}-{number}", f"10.77.0.{number + 1}"

    def make(self):
        for words in (
            f"netns add {self.name}",
            f"-n {self.switch} link add {self.port} type veth peer name wire netns {self.name}",
            f"-n {self.switch} link set {self.port} master switch up",
            f"-n {self.name} addr add {self.address}/24 dev wire",
            f"-n {self.name} link set wire up",
            f"-n {self.name} link set lo up",
        ):
            assert ip(words), words

    @property
    def within(self):
        return ["nsenter", f"--net=/run/netns/{self.name}"]

    def enter(self):
        assert ctypes.CDLL(None).setns(os.open(f"/run/netns/{self.name}", os.O_RDONLY), 0) == 0

    def plug(self, is_plugged):
        """Packets are dropped at the switch, so neither end is told."""
        assert ip(
            f"-n {self.switch} link set {self.port} {'master switch' if is_plugged else 'nomaster'}"
        )


@contextmanager
def wired_spaces(count):
    """None where they cannot be made, which takes root and iproute2."""
    switch = f"flotilla-{secrets.token_hex(4)}"
    if not (shutil.which("ip") and ip(f"netns add {switch}")):
        yield None
        return
    spaces = [Space(switch, number) for number in range(count)]
    try:
        if not (
            ip(f"-n {switch} link add switch type bridge") and ip(f"-n {switch} link set switch up")
        ):
            yield None
            return
        for space in spaces:
            space.make()
        yield spaces
    finally:
        for name in [switch, *(space.name for space in spaces)]:
            ip(f"netns del {name}")
