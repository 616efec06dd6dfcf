"""A job in which every weight's gradient is exactly 1, so that its end shows each update."""

import pytest
from weights import read_model


def write_slope(host, steps, lanes=2, rate=0.01, **sections):
    """A frozen bias of 100 keeps the score at 1, and every label is 0."""
    layers = [
        {"name": "row", "type": "embedding", "dim": 1},
        {"name": "line", "type": "dense", "units": 1, "input": "dense_input"},
        {"type": "add", "input": ["row", "line"]},
    ]
    job = host.write_job(
        data={"sparse": ["user"], "dense_transform": "none", "eval": None},
        model={"layers": layers},
        parameters=[
            {"name": "*", "initializer": {"type": "constant", "scale": 0}},
            {"name": "line.bias", "initializer": {"scale": 100}, "frozen": True},
        ],
        trainer={"lanes": lanes, "batch_size": 4, "epochs": 1} | sections.pop("trainer", {}),
        optimizer={"type": "sgd", "learning_rate": rate} | sections.pop("optimizer", {}),
        **sections,
    )
    host.write_rows("train.csv", [[0, 1, "u", "i"]] * (4 * lanes * steps))
    return job


def assert_ends_at(model, end):
    weights, _ = read_model(model)
    assert weights["line.bias"].item() == 100
    assert [weights["line.weight"].item(), weights["row.user"].item()] == pytest.approx(
        [end, end], rel=2e-5
    )
