"""The shipped units: in a QEMU guest with no network, and under systemd's own checks."""

import json
import re
import shutil
from pathlib import Path

import pytest
from harness import ROOT
from roots import Root, output_of

UNITS = ["ms-sched.service", "pserver@.service", "worker@.service", "flotilla-serve.service"]


@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_is_hardened(unit):
    text = output_of(
        "systemd-analyze", "security", "--offline=true", ROOT / "deploy/systemd" / unit
    )
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", text)[1]) <= 3.0


def test_systemd_restarts_what_dies_or_freezes_and_nothing_else(tmp_path):
    with Root("bookworm", tmp_path / "root") as root:
        root.install_flotilla()
        units = " ".join(UNITS).replace("@", "@0")
        root.run(f"""
            apt-get update -qq
            apt-get install -y --no-install-recommends systemd systemd-sysv dbus
            systemd-analyze verify --recursive-errors=no --man=no flotilla.target {units}
            kernel=$(apt-cache depends linux-image-cloud-amd64 | grep -o 'linux-image-[0-9].*')
            cd /tmp
            apt-get download $kernel
            dpkg-deb --fsys-tarfile *.deb | tar -xO --wildcards './boot/vmlinuz-*' >kernel
            rm *.deb
            systemctl mask serial-getty@ttyS0
        """)
        shutil.move(root.folder / "tmp/kernel", tmp_path)
        shutil.copy(Path(__file__).with_name("guest.sh"), root.folder)
        (root.folder / "etc/systemd/system/guest.service").write_text(
            "[Unit]\nRequires=multi-user.target\nAfter=multi-user.target\n"
            "[Service]\nExecStart=/bin/bash /guest.sh\n"
            "StandardOutput=tty\nStandardError=tty\nRuntimeMaxSec=900\n"
        )
        output_of("mkfs.ext4", "-q", "-d", root.folder, tmp_path / "disk", "1500M")
    console = output_of(
        *"qemu-system-x86_64 -cpu Nehalem -smp 2 -m 1500 -nographic -nic none -no-reboot".split(),
        *("-kernel", tmp_path / "kernel", "-device", "nvme,drive=disk,serial=1"),
        *("-drive", f"file={tmp_path}/disk,format=raw,if=none,id=disk"),
        *(
            "-append",
            "root=/dev/nvme0n1 rw quiet panic=-1 console=ttyS0 systemd.unit=guest.service",
        ),
        timeout=1200,
        input="",
        errors="replace",
    )
    (tmp_path / "disk").unlink()
    found = dict(re.findall(r"FOUND (\w+)=(.*)", console))
    assert found.get("refusal") == "2 failed 0", console[-9000:]
    summary, alone, status = (json.loads(found[name]) for name in ("summary", "alone", "status"))
    assert (summary["status"], summary["recoveries"]) == ("finished", 2)
    assert summary["model_digest"] == alone["model_digest"]
    assert [found[name] for name in ("restarts", "watchdog", "user")] == ["2", "1", "flotilla"]
    assert found["serving"] == "ok: serving " + summary["model_digest"]
    assert found["gpu"] == "CUDA_VISIBLE_DEVICES=1"
    (limited,) = (node for node in status["nodes"] if node["name"].endswith("worker-1"))
    assert (limited["cores"], limited["memory_limit"]) == (1, 500 << 20)
