"""The jobs that are compared with PyTorch. They train on rows.csv."""

import json
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).resolve().parent
DENSE, SPARSE = ["x", "z"], ["user", "item", "city"]
LANES, BATCH, STEPS = 3, 4, 20
LABELS = {"binary": "click", "multiclass": "kind", "regression": "amount"}

SGD = {"type": "sgd", "learning_rate": 0.3}
MOMENTUM = {"type": "momentum", "learning_rate": 0.05}
NESTEROV = {"type": "momentum", "learning_rate": 0.02, "nesterov": True}
ADAGRAD = {"type": "adagrad", "learning_rate": 0.05}
ADAM = {"type": "adam", "learning_rate": 0.01}


class Case(NamedTuple):
    preset: str
    loss: str
    dense: dict[str, Any]
    sparse: dict[str, Any]


CASES = {
    "lr": Case("lr", "binary", SGD, SGD),
    "fm": Case("fm", "binary", MOMENTUM, ADAGRAD),
    "dnn": Case("dnn", "binary", ADAGRAD, SGD),
    "wide_deep": Case("wide_deep", "binary", NESTEROV, ADAGRAD),
    "deepfm": Case("deepfm", "binary", ADAM, ADAGRAD),
    "deepfm_multiclass": Case("deepfm", "multiclass", ADAM, ADAGRAD),
    "deepfm_regression": Case("deepfm", "regression", NESTEROV, SGD),
}


def job_of(name: str, frozen: bool = False) -> list[str]:
    """The job as arguments. If frozen, its model holds the first weights."""
    case = CASES[name]
    model: dict[str, Any] = {"preset": case.preset, "loss": case.loss}
    if case.preset != "lr":
        model["embedding_dim"] = 5
    if case.preset not in ("lr", "fm"):
        model["hidden"] = [9, 4]
    label = {"column": LABELS[case.loss], "classes": 3 if case.loss == "multiclass" else None}
    still = {"type": "sgd", "learning_rate": 0}
    job = {
        "strategy": {"mode": "ps", "sync": True},
        "data": {
            "train": str(FOLDER / "rows.csv"),
            "label": label,
            "dense": DENSE,
            "sparse": SPARSE,
        },
        "model": model,
        "optimizer": still if frozen else case.dense,
        "parameters": [
            {"kind": "sparse", "optimizer": still if frozen else case.sparse},
            {"kind": "sparse", "initializer": {"scale": 0.3}},
        ],
        "trainer": {"lanes": LANES, "batch_size": BATCH, "shuffle": False},
    }
    return [f"--set={key}={json.dumps(value)}" for key, value in job.items()]
