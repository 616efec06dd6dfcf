"""The packed folder is small, and its every check passes, with the stand-in for a GPU."""

import os
import subprocess

from harness import ROOT


def test_the_packed_folder_runs(host):
    host.use_stand_in(ROWS=9000, EPOCHS=1, PYTHON="false")
    folder = host.folder / "packed"
    subprocess.run([ROOT / "test/gpu/pack", folder], check=True, timeout=1800)
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 50 << 20

    # The real one needs a GPU. This runs what it is given.
    (folder / "bin/compute-sanitizer").write_text('#!/bin/sh\nshift 6\nexec "$@"\n')
    (folder / "bin/compute-sanitizer").chmod(0o755)
    environment = os.environ | {name: str(value) for name, value in host.everywhere.items()}
    run = subprocess.run([folder / "run"], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert run.stdout.count("million examples/s") == 5
