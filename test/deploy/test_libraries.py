"""The client libraries as users get them, each running its example outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import ROOT

EXAMPLES = ROOT / "configs/examples"


def run(folder, *command, **variables):
    result = subprocess.run(
        [*map(str, command)],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=3000,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_a_package_that_launches_its_example(tmp_path, source):
    run(tmp_path, sys.executable, "-m", "venv", "venv")
    scripts, what = tmp_path / "venv/bin", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(tmp_path, "git", "clone", ROOT, "checkout")
        run(tmp_path, scripts / "pip", "wheel", "--no-deps", "./checkout")
        shutil.rmtree(tmp_path / "checkout")
        (what,) = tmp_path.glob("flotilla-*.whl")
    run(tmp_path, scripts / "pip", "install", what)
    assert list(tmp_path.glob("venv/lib/*/site-packages/flotilla/py.typed"))
    for launcher in [], ["ms-sched", "launch", "--workers=2", "--"]:
        text = run(tmp_path, *launcher, "python", EXAMPLES / "ratings.py", PATH=str(scripts))
        assert float(re.search(r"step 300: loss (\S+)", text)[1]) < 0.01


def test_a_cmake_project_finds_the_installed_library(tmp_path):
    run(tmp_path, "cmake", "--install", ROOT / "build", "--prefix", "prefix")
    project = shutil.copytree(EXAMPLES, tmp_path / "project")
    run(project, "cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    run(project, "cmake", "--build", "build")
    for launcher in [], [tmp_path / "prefix/bin/ms-sched", "launch", "--workers=2", "--"]:
        assert float(re.search(r"loss (\S+)", run(project, *launcher, "build/ratings"))[1]) < 1e-3
