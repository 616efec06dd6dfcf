"""Twenty steps of each preset against PyTorch's weights, which test/reference/make.py stored."""

import numpy as np
import pytest
from cases import CASES, FOLDER, job_of
from safetensors.numpy import load_file
from weights import read_model


@pytest.mark.parametrize("name", CASES)
def test_twenty_steps_match_pytorch(host, name):
    result = host.train(*job_of(name), workers=2, servers=2)
    assert result["steps"] == 20
    weights, _ = read_model(result["model"])
    expected = load_file(FOLDER / f"{name}.safetensors")
    assert weights.keys() == expected.keys()
    for parameter, values in expected.items():
        np.testing.assert_allclose(weights[parameter], values, rtol=0, atol=1e-5)
