"""A few runs of chaos.py."""

import pytest
from chaos import MODES, run_many


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("mode", "seeds"),
    [pytest.param(mode, range(2), id=mode) for mode in ("sync", "async", "collective")]
    + [pytest.param(m, range(2, 6), id=f"more-{m}", marks=pytest.mark.slow) for m in MODES],
)
def test_a_job_survives_random_faults(host, mode, seeds):
    assert run_many(host, mode, seeds)["recoveries"] > 0
