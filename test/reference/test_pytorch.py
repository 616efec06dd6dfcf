"""Each preset against PyTorch itself, where test/cluster/test_presets.py has its stored weights."""

import make
import numpy as np
import pytest
from cases import CASES, job_of
from weights import read_model


@pytest.mark.parametrize("name", CASES)
def test_twenty_steps_match_pytorch(host, name):
    weights, _ = read_model(host.train(*job_of(name), workers=3, servers=2)["model"])
    for parameter, values in make.train(name, host.programs / "worker").items():
        np.testing.assert_allclose(weights[parameter], values, rtol=0, atol=1e-5)
