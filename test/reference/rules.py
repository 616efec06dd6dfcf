"""Every update rule in float64, and a small model that trains with them on rows.csv."""

import csv
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash
from cases import BATCH, FOLDER, LANES
from numpy.typing import NDArray

Array = NDArray[np.float64]
Options = dict[str, Any]
# From a parameter's options, first value and sparseness, to what takes it one step on.
Stepper = Callable[[Array, Array], Array]
MakeStepper = Callable[[Options, Array, bool], Stepper]

EPOCHS = 5  # Of 20 steps.
TABLE = "vectors.user"
RULES: dict[str, Options] = {
    "sgd": {"type": "sgd", "learning_rate": 0.02},
    "momentum": {"type": "momentum", "learning_rate": 0.005, "momentum": 0.8},
    "nesterov": {"type": "momentum", "learning_rate": 0.003, "nesterov": True},
    "adagrad": {"type": "adagrad", "learning_rate": 0.005, "epsilon": 1e-4},
    "adam": {"type": "adam", "beta1": 0.8, "beta2": 0.99, "epsilon": 1e-4},
    "adamw": {"type": "adamw", "weight_decay": 0.5, "epsilon": 1e-4},
    "adamax": {"type": "adamax", "epsilon": 1e-9},
    "decayed_adagrad": {"type": "decayed_adagrad", "rho": 0.9, "epsilon": 1e-3},
    "adadelta": {"type": "adadelta", "learning_rate": 0.5, "rho": 0.9},
    "rmsprop": {"type": "rmsprop", "learning_rate": 3e-4, "epsilon": 1e-24},
    "centered": {"type": "rmsprop", "learning_rate": 2e-4, "centered": True, "momentum": 0.5},
    "ftrl": {"type": "ftrl", "learning_rate": 0.01, "l1": 0.002, "l2": 0.01},
    "ftrl_power": {"type": "ftrl", "learning_rate": 0.01, "lr_power": -0.3},
    "lars": {"type": "lars", "learning_rate": 0.1, "lars_coeff": 0.01, "weight_decay": 0.1},
    "lamb": {"type": "lamb", "learning_rate": 0.005, "epsilon": 1e-4},
    "row_wise": {"type": "adagrad", "learning_rate": 0.005, "epsilon": 1e-4, "row_wise": True},
    "penalties": {"type": "sgd", "learning_rate": 0.02, "l1": 1e-4, "l2": 0.1, "clip_value": 0.02},
    "clip_norm": {"type": "momentum", "learning_rate": 0.01, "clip_norm": 0.02},
    "clipped_lamb": {"type": "lamb", "epsilon": 1e-4, "clip_global_norm": 0.5, "l2": 0.01},
    "average": {"type": "momentum", "learning_rate": 0.003, "average": {"rate": 0.3}},
    "short_average": {
        "type": "adagrad",
        "learning_rate": 0.005,
        "epsilon": 1e-4,
        "row_wise": True,
        "average": {"rate": 0.01, "min_window": 2, "max_window": 3},
    },
}


def job_of(optimizer: Options) -> list[str]:
    """Its largest parameter has two blocks, and so lies on two pservers."""
    layers = [
        {"name": "vectors", "type": "embedding", "dim": 5},
        {"type": "concat", "input": ["vectors", "dense_input"]},
        {"name": "first", "type": "dense", "units": 130, "activation": "tanh"},
        {"name": "second", "type": "dense", "units": 130, "activation": "tanh"},
        {"name": "last", "type": "dense", "units": 1},
    ]
    data = {"label": "amount", "dense": ["z"], "sparse": ["user"], "dense_transform": "none"}
    job = {
        "strategy": {"mode": "ps", "sync": True},
        "data": {"train": str(FOLDER / "rows.csv"), **data},
        "model": {"layers": layers, "loss": "regression"},
        "optimizer": optimizer,
        "parameters": [{"kind": "sparse", "initializer": {"scale": 0.3}}],
        "trainer": {"lanes": LANES, "batch_size": BATCH, "shuffle": False, "epochs": EPOCHS},
    }
    return [f"--set={key}={json.dumps(value)}" for key, value in job.items()]


def norm(values: Array, by_row: bool) -> Array:
    return np.sqrt(np.square(values).sum(axis=1 if by_row else None, keepdims=True))


def ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.ones_like(above), where=(above > 0) & (below > 0))


class Formula:
    """Rows of a table that a step does not touch keep their state."""

    def __init__(self, options: Options, first: Array, is_sparse: bool) -> None:
        self.o, self.is_sparse, self.t = options, is_sparse, 0
        self.state = np.zeros((3, *first.shape))

    def __call__(self, w: Array, g: Array) -> Array:
        self.t += 1
        before = self.state.copy()
        after = getattr(self, self.o["type"])(w, g, self.o.get("learning_rate", 0.001))
        untouched = np.isnan(g)
        self.state[:, untouched] = before[:, untouched]
        return np.where(untouched, w, after)

    def decay(self, plane: int, kept: float, value: Array) -> Array:
        self.state[plane] = kept * self.state[plane] + (1 - kept) * value
        return self.state[plane]

    def direction(self, g: Array, epsilon: float) -> Array:
        first, second = self.o.get("beta1", 0.9), self.o.get("beta2", 0.999)
        mean = self.decay(0, first, g) / (1 - first**self.t)
        squares = self.decay(1, second, g * g) / (1 - second**self.t)
        return mean / (np.sqrt(squares) + self.o.get("epsilon", epsilon))

    def sgd(self, w: Array, g: Array, rate: float) -> Array:
        return w - rate * g

    def momentum(self, w: Array, g: Array, rate: float) -> Array:
        kept = self.o.get("momentum", 0.9)
        v = self.state[0] = kept * self.state[0] + g
        return w - rate * (g + kept * v if self.o.get("nesterov") else v)

    def adagrad(self, w: Array, g: Array, rate: float) -> Array:
        by_row = self.is_sparse and self.o.get("row_wise")
        self.state[0] += (g * g).mean(axis=1, keepdims=True) if by_row else g * g
        return w - rate * g / (np.sqrt(self.state[0]) + self.o.get("epsilon", 1e-6))

    def adam(self, w: Array, g: Array, rate: float) -> Array:
        return w - rate * self.direction(g, 1e-8)

    def adamw(self, w: Array, g: Array, rate: float) -> Array:
        return self.adam(w * (1 - rate * self.o.get("weight_decay", 0.01)), g, rate)

    def adamax(self, w: Array, g: Array, rate: float) -> Array:
        self.state[1] = np.maximum(0.999 * self.state[1] + self.o["epsilon"], np.abs(g))
        return w - rate / (1 - 0.9**self.t) * self.decay(0, 0.9, g) / self.state[1]

    def decayed_adagrad(self, w: Array, g: Array, rate: float) -> Array:
        return w - rate * g / (np.sqrt(self.decay(0, self.o["rho"], g * g)) + self.o["epsilon"])

    def adadelta(self, w: Array, g: Array, rate: float) -> Array:
        delta = g * np.sqrt((self.state[1] + 1e-6) / (self.decay(0, self.o["rho"], g * g) + 1e-6))
        self.decay(1, self.o["rho"], delta * delta)
        return w - rate * delta

    def rmsprop(self, w: Array, g: Array, rate: float) -> Array:
        variance = self.decay(0, 0.95, g * g)
        if self.o.get("centered"):
            variance = variance - self.decay(2, 0.95, g) ** 2
        step = rate * g / np.sqrt(variance + self.o.get("epsilon", 1e-6))
        self.state[1] = self.o.get("momentum", 0) * self.state[1] + step
        return w - self.state[1]

    def ftrl(self, w: Array, g: Array, rate: float) -> Array:
        l1, l2 = self.o.get("l1", 0) + 1e-10, self.o.get("l2", 0) + 1e-10
        power = -self.o.get("lr_power", -0.5)
        before = self.state[0] ** power
        self.state[0] += g * g
        after = self.state[0] ** power
        z = self.state[1] = self.state[1] + g - w * (after - before) / rate
        return np.where(np.abs(z) <= l1, 0, (l1 * np.sign(z) - z) / (after / rate + 2 * l2))

    def lars(self, w: Array, g: Array, rate: float) -> Array:
        decay, size = self.o["weight_decay"], norm(w, self.is_sparse)
        trust = ratio(self.o["lars_coeff"] * size, norm(g, self.is_sparse) + decay * size)
        self.state[0] = 0.9 * self.state[0] + rate * trust * (g + decay * w)
        return w - self.state[0]

    def lamb(self, w: Array, g: Array, rate: float) -> Array:
        r = self.direction(g, 1e-6) + 0.01 * w
        return w - rate * r * ratio(norm(w, self.is_sparse), norm(r, self.is_sparse))


def gradients(w: dict[str, Array], places: Array, z: Array, labels: Array) -> dict[str, Array]:
    """Of the mean squared error. A row that the batch does not touch has NaN."""
    rows = places[places >= 0].astype(int)
    x = np.zeros((len(z), 5))
    x[places >= 0] = w[TABLE][rows]
    inputs = {"first": np.column_stack([x, z])}
    for layer, following in ("first", "second"), ("second", "last"):
        inputs[following] = np.tanh(inputs[layer] @ w[f"{layer}.weight"].T + w[f"{layer}.bias"])
    d = 2 * (inputs["last"] @ w["last.weight"].T + w["last.bias"] - labels[:, None]) / len(z)
    found: dict[str, Array] = {}
    for layer in "last", "second", "first":
        found |= {f"{layer}.weight": d.T @ inputs[layer], f"{layer}.bias": d.sum(axis=0)}
        d = d @ w[f"{layer}.weight"] * (1 if layer == "first" else 1 - inputs[layer] ** 2)
    found[TABLE] = np.full_like(w[TABLE], np.nan)
    found[TABLE][rows] = 0
    np.add.at(found[TABLE], rows, d[places >= 0, :5])
    return found


def prepared(o: Options, w: dict[str, Array], found: dict[str, Array]) -> dict[str, Array]:
    whole = np.sqrt(sum(np.nansum(g * g) for g in found.values()))
    result = {}
    for name, g in found.items():
        if most := o.get("clip_global_norm"):
            g = g * most / max(most, whole)
        if most := o.get("clip_norm"):
            g = g * most / np.maximum(most, norm(g, name == TABLE))
        if most := o.get("clip_value"):
            g = np.clip(g, -most, most)
        if o["type"] != "ftrl":
            g = g + o.get("l2", 0) * w[name] + o.get("l1", 0) * np.sign(w[name])
        result[name] = g
    return result


def averaged(history: list[dict[str, Array]], o: Options) -> dict[str, Array]:
    last_start = start = 0
    for t in range(1, len(history) + 1):
        if t - start >= max(o.get("min_window", 1), min(o.get("max_window", 10000), t * o["rate"])):
            last_start, start = start, t
    return {name: np.mean([w[name] for w in history[last_start:]], axis=0) for name in history[0]}


def train(
    options: Options, first: dict[str, Array], ids: list[int], make: MakeStepper = Formula
) -> dict[str, Array]:
    def place(cell: str) -> int:
        return ids.index(xxhash.xxh3_64_intdigest(cell.encode())) if cell else -1

    with (FOLDER / "rows.csv").open() as file:
        rows = [
            [place(r["user"]), float(r["z"] or 0), float(r["amount"])] for r in csv.DictReader(file)
        ]
    w = {name: values.astype(np.float64) for name, values in first.items()}
    steppers = {name: make(options, values, name == TABLE) for name, values in w.items()}
    history = []
    for start in [*range(0, len(rows), LANES * BATCH)] * EPOCHS:
        found = prepared(options, w, gradients(w, *np.array(rows[start : start + LANES * BATCH]).T))
        w = {name: steppers[name](w[name], found[name]) for name in w}
        history.append(w)
    return averaged(history, options["average"]) if "average" in options else w
