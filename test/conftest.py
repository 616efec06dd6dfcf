from pathlib import Path

import pytest
from harness import ROOT, Host


def pytest_addoption(parser):
    parser.addoption("--programs", default=ROOT / "build/bin", help="the folder of the executables")


@pytest.fixture
def host(request, tmp_path):
    with Host(Path(request.config.getoption("--programs")).resolve(), tmp_path) as host:
        yield host
