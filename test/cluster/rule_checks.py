"""Holds a trained model to what test/reference/rules.py makes of its first weights."""

import numpy as np
import rules
from weights import read_model


def assert_follows(host, options, result, make=rules.Formula):
    first, ids = read_model(host.train(*rules.job_of({"type": "sgd", "learning_rate": 0}))["model"])
    weights, _ = read_model(result["model"])
    assert result["steps"] == 100
    for name, values in rules.train(options, first, ids["user"].tolist(), make).items():
        moved = np.abs(values - first[name]).max()
        assert moved > 0, name
        np.testing.assert_allclose(weights[name], values, rtol=0, atol=2e-3 * moved, err_msg=name)
