"""The jobs that are compared with PyTorch."""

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
    changes: dict[str, Any] = {}  # By key. A case that has any trains on more_rows.csv.


SLOW = {"type": "momentum", "learning_rate": 0.01}
SYNCED = {"strategy.sync_batch_norm": True}
HISTORY = {
    "data.sparse": [*SPARSE, "seen"],
    "data.features": {"seen": {"separator": "space", "pooling": "none", "length": 4}},
    "model.tables": {"item": ["item", "seen"]},
}
PICTURE = {
    "data.dense": ["picture"],
    "data.sparse": [],
    "data.features": {"picture": {"width": 60}},
}
STAGES = PICTURE | {"model": {"image": [6, 5, 2], "channels": [4, 6]}}
CURVES = ["relu6", "leaky_relu", "elu", "gelu", "silu", "softplus", "prelu", "tanh", "sigmoid"]
# The layers that no preset has.
LAYERS = [
    {"type": "reshape", "input": "dense_input", "shape": [6, 5, 2]},
    {"name": "conv", "type": "conv", "filters": 4, "groups": 2, "size": 2, "padding": 1},
    {"type": "max_pool", "size": 3, "stride": 2, "padding": 1},
    {"name": "pooled", "type": "avg_pool", "size": 2, "padding": 1},
    {"name": "vectors", "type": "embedding", "dim": 4},
    {"type": "concat", "input": ["vectors", "pooled"]},
    {"name": "normed", "type": "layer_norm"},
    {"name": "first", "type": "slice", "count": 1},
    {"name": "attended", "type": "attention", "input": ["first", "normed"], "score": "dot"},
    {"name": "square", "type": "matmul", "input": ["normed", "normed"], "transpose_a": True},
    {"name": "once", "type": "dense", "units": 4, "per_field": True},
    {"name": "twice", "type": "dense", "units": 4, "per_field": True, "shares": "once"},
    {"name": "wide", "type": "scale", "factor": 3, "shift": 0.5},
    *({"name": name, "type": name, "input": "wide"} for name in CURVES),
    {"name": "curves", "type": "add", "input": CURVES},
    {"name": "rest", "type": "subtract", "input": ["curves", "square"]},
    {"type": "concat", "input": ["rest", "attended"]},
    {"name": "output", "type": "dense"},
]
TASKS = [{"column": "click"}, {"column": "amount", "loss": "regression", "weight": 0.5}]

CASES = {
    "lr": Case("lr", "binary", SGD, SGD),
    "fm": Case("fm", "binary", MOMENTUM, ADAGRAD),
    "dnn": Case("dnn", "binary", ADAGRAD, SGD),
    "wide_deep": Case("wide_deep", "binary", NESTEROV, ADAGRAD),
    "deepfm": Case("deepfm", "binary", ADAM, ADAGRAD),
    "deepfm_multiclass": Case("deepfm", "multiclass", ADAM, ADAGRAD),
    "deepfm_regression": Case("deepfm", "regression", NESTEROV, SGD),
    "dcn_v2": Case("dcn_v2", "binary", SLOW, ADAGRAD, {"model.cross_layers": 2}),
    "dlrm": Case("dlrm", "binary", ADAM, ADAGRAD, {"model.bottom": [6]}),
    "din": Case("din", "binary", MOMENTUM, SGD, HISTORY | SYNCED | {"model.attention": [6]}),
    "mmoe": Case(
        "mmoe",
        "auto",
        MOMENTUM,
        SGD,
        {"data.label": None, "data.labels": TASKS, "model.experts": 3},
    ),
    "two_tower": Case(
        "two_tower",
        "binary",
        SLOW,
        SLOW | {"type": "sgd"},
        {"model": {"item": ["item", "city"], "temperature": 0.5}},
    ),
    "resnet": Case("resnet", "multiclass", SLOW, {}, STAGES | SYNCED),
    "mobilenet": Case("mobilenet", "multiclass", SLOW, {}, STAGES),
    "layers": Case(
        "layers",
        "binary",
        SGD | {"learning_rate": 0.0002},
        SGD | {"learning_rate": 0.0002},
        PICTURE | {"data.sparse": SPARSE, "model": {"preset": None, "layers": LAYERS}},
    ),
}


def rows_of(case: Case) -> Path:
    return FOLDER / ("more_rows.csv" if case.changes else "rows.csv")


def job_of(name: str, frozen: bool = False) -> list[str]:
    """The job as arguments. If frozen, its model holds the first weights."""
    case = CASES[name]
    model: dict[str, Any] = {"preset": case.preset, "loss": case.loss}
    unsized = ("lr", "resnet", "mobilenet", "layers")
    if case.preset not in unsized:
        model["embedding_dim"] = 5
    if case.preset not in (*unsized, "fm"):
        model["hidden"] = [9, 4]
    label = {"column": LABELS.get(case.loss), "classes": 3 if case.loss == "multiclass" else None}
    rules: list[dict[str, Any]] = [{"name": "*", "frozen": frozen}]
    if case.sparse:
        rules.insert(0, {"kind": "sparse", "optimizer": case.sparse, "initializer": {"scale": 0.3}})
    job = {
        "strategy": {"mode": "ps", "sync": True},
        "data": {
            "train": str(rows_of(case)),
            "label": label,
            "dense": DENSE,
            "sparse": SPARSE,
        },
        "model": model,
        "optimizer": case.dense,
        "parameters": rules,
        "trainer": {"lanes": LANES, "batch_size": BATCH, "shuffle": False},
    }
    return [
        f"--set={key}={json.dumps(value)}" for key, value in [*job.items(), *case.changes.items()]
    ]
