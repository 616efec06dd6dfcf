"""Clean Debian systems from debootstrap, and the packages that go into them."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from harness import ROOT
from spaces import with_mounts

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "flotilla"


def output_of(*command, timeout=3600, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


@cache
def packages():
    return {
        Path(file).name.split("_")[0]: file
        for file in output_of(ROOT / "deploy/package").splitlines()
    }


class Root:
    def __init__(self, suite, folder):
        if os.geteuid() != 0 or not shutil.which("debootstrap"):
            pytest.skip("it needs root and debootstrap")
        clean = CACHE / "roots" / suite
        if not clean.exists():
            shutil.rmtree(part := clean.with_suffix(".part"), ignore_errors=True)
            output_of("debootstrap", "--variant=minbase", suite, part)
            part.rename(clean)
        self.folder = folder
        output_of("cp", "-a", clean, folder)
        for name in ("resolv.conf", "hosts"):
            shutil.copy(f"/etc/{name}", folder / "etc")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def run(self, script):
        own = with_mounts(pid=True)
        for folder in (CACHE / "ccache", self.folder / "ccache"):
            folder.mkdir(exist_ok=True)
        inside = """mount -t proc none "$0/proc" && mount --bind "$2" "$0/ccache" &&
            exec chroot "$0" bash -ec "$1" """
        variables = {k: v for k, v in os.environ.items() if k.lower().endswith("_proxy")}
        variables |= {
            "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": "/root",
            "DEBIAN_FRONTEND": "noninteractive",
            "CCACHE_DIR": "/ccache",
        }
        command = "sh", "-c", inside, self.folder, script, CACHE / "ccache"
        return output_of(*own, *command, env=variables)

    def install_flotilla(self):
        """With the very command of the Dockerfile's last stage."""
        (self.folder / "packages").mkdir()
        for name in "flotilla", "flotilla-arrow":
            shutil.copy(packages()[name], self.folder / "packages")
        stage = (ROOT / "deploy/Dockerfile").read_text().partition(" AS cpu\n")[2]
        self.run(re.search(r"RUN --mount\S+ (.*?)\nUSER", stage, re.S)[1])
