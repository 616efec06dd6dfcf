from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import ROOT, Host
from spaces import wired_spaces


def pytest_addoption(parser):
    parser.addoption("--programs", default=ROOT / "build/bin", help="the folder of the executables")
    parser.addoption("--one-case", action="store_true", help="run only the last case of each test")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--one-case"):
        items[:] = {(item.path, item.originalname): item for item in items}.values()


@pytest.fixture
def host(request, tmp_path):
    with Host(Path(request.config.getoption("--programs")).resolve(), tmp_path) as host:
        yield host


@pytest.fixture
def make_spaces():
    def make(count):
        return stack.enter_context(wired_spaces(count)) or pytest.skip(
            "network namespaces need root and iproute2"
        )

    with ExitStack() as stack:
        yield make
