"""The package on a clean Debian 12, and an install from git on Debian 13."""

import re

import pytest
from harness import ROOT
from roots import Root, output_of, packages
from tables import click_table, spelled

EXAMPLE = """
cd "$(mktemp -d)"
worker generate clicks.tsv --rows 20000
ms-sched launch {prefix}/share/flotilla/jobs/service.yaml --set data.train=clicks.tsv \\
  --workers 2 --output out
worker predict out/model clicks.tsv | wc -l
ms-sched --version
"""


def assert_trained(text):
    assert re.search(
        r"^trained +19,0\d\d examples.*^20000\nms-sched \(Flotilla\) ", text, re.M | re.S
    ), text


def test_the_package_trains_on_a_clean_debian_12(tmp_path):
    with Root("bookworm", tmp_path / "root") as root:
        root.install_flotilla()
        (root.folder / "example").write_text(EXAMPLE.format(prefix="/usr"))
        assert_trained(
            root.run("setpriv --reuid flotilla --regid flotilla --clear-groups bash -e /example")
        )
        (root.folder / "clicks").write_bytes(spelled(click_table(), "parquet"))
        assert "format: parquet" in root.run("worker init /clicks")
        assert len(list(root.folder.glob("usr/share/man/man?/*sched.1.gz"))) == 1
        assert "Remv flotilla" in root.run("apt-get update -qq; apt-get install --simulate worker")
        root.run("apt-get purge -y flotilla")
        assert [file.name for file in (root.folder / "etc/flotilla").iterdir()] == ["job.yaml"]


def test_cuda_is_a_package_of_its_own():
    assert "cuda" not in output_of("dpkg-deb", "--contents", packages()["flotilla"])
    assert not re.search(
        "cublas|nccl", output_of("dpkg-deb", "--field", packages()["flotilla"], "Depends")
    )
    cuda = packages().get("flotilla-cuda") or pytest.skip("there is no CUDA toolkit")
    assert "./usr/lib/flotilla/libflotilla_cuda.so" in output_of("dpkg-deb", "--contents", cuda)
    assert re.search(
        r"flotilla \(= .*libcublas.*libstdc", output_of("dpkg-deb", "--field", cuda, "Depends")
    )


def test_the_last_commit_builds_installs_and_passes_its_unit_tests_on_debian_13(tmp_path):
    with Root("trixie", tmp_path / "root") as root:
        output_of("git", "clone", "--bare", "--no-hardlinks", ROOT, root.folder / "flotilla.git")
        root.run("""
            apt-get update -qq
            apt-get install -y --no-install-recommends git openssl
            git clone file:///flotilla.git /checkout
            cd /checkout
            source deploy/packages.sh
            install_build_packages
            configure build -DFLOTILLA_WERROR=ON
            deploy/build
            cmake --install build
            cmake --build build --target unit_tests
            build/test/unit_tests
            rm -r /checkout
        """)
        assert_trained(root.run(EXAMPLE.format(prefix="/usr/local")))
