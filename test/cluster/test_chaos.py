"""A few runs of chaos.py."""

import pytest
from chaos import MODES, run_many


@pytest.mark.unsanitized
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "seeds", [range(2), pytest.param(range(2, 8), marks=pytest.mark.slow)], ids=["few", "more"]
)
def test_a_job_survives_random_faults(host, mode, seeds):
    assert run_many(host, mode, seeds)["recoveries"] > 0
