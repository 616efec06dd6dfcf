"""Trains each case in PyTorch, from Flotilla's first weights, and stores the result.

Run it with the Python that `test/run --full` sets up, and PYTHONPATH=test/cluster.
"""

import csv
import random
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import xxhash
from cases import BATCH, CASES, DENSE, FOLDER, LABELS, LANES, SPARSE, STEPS, Case, job_of
from safetensors.numpy import save_file
from torch import Tensor
from weights import read_model

Weights = dict[str, Tensor]


def write_rows() -> None:
    """The last step is short, and some cells are empty."""
    draw = random.Random(1)
    with (FOLDER / "rows.csv").open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*LABELS.values(), *DENSE, *SPARSE])
        for _ in range(STEPS * LANES * BATCH - 5):
            labels = [draw.randrange(2), draw.randrange(3), round(draw.gauss(0, 1), 2)]
            features = [draw.randrange(-5, 20), round(draw.random(), 2)]
            features += [draw.randrange(count) for count in (20, 9, 3)]
            writer.writerow(labels + ["" if draw.random() < 0.1 else x for x in features])


def forward(case: Case, w: Weights, dense: Tensor, places: dict[str, Tensor]) -> Tensor:
    def look_up(layer: str) -> Tensor:
        padded = [F.pad(w[f"{layer}.{column}"], (0, 0, 0, 1)) for column in SPARSE]
        return torch.stack([rows[places[c]] for rows, c in zip(padded, SPARSE, strict=True)], 1)

    def linear(layer: str, x: Tensor) -> Tensor:
        return F.linear(x, w[f"{layer}.weight"], w.get(f"{layer}.bias"))

    output = torch.zeros(1)
    if case.preset != "dnn":
        output = output + look_up("linear").sum(1) + linear("dense_linear", dense)
    if case.preset in ("fm", "deepfm"):
        vectors = look_up("embedding")
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)) / 2
        many = case.loss == "multiclass"
        output = output + (linear("fm_classes", pairs) if many else pairs.sum(1, keepdim=True))
    if case.preset not in ("lr", "fm"):
        x = torch.cat([look_up("embedding").flatten(1), dense], 1)
        output = output + linear("deep", linear("hidden2", linear("hidden1", x).relu()).relu())
    return output


def mean_loss(case: Case, output: Tensor, labels: Tensor) -> Tensor:
    if case.loss == "multiclass":
        return F.cross_entropy(output, labels.long())
    loss = F.binary_cross_entropy_with_logits if case.loss == "binary" else F.mse_loss
    return loss(output[:, 0], labels)


def make_optimizer(options: dict[str, Any], parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    rate = options["learning_rate"]
    if options["type"] == "adam":
        return torch.optim.Adam(parameters, rate)
    if options["type"] == "adagrad":
        return torch.optim.Adagrad(parameters, rate, eps=1e-6)
    momentum = 0.9 if options["type"] == "momentum" else 0
    return torch.optim.SGD(parameters, rate, momentum, nesterov=options.get("nesterov", False))


def train(name: str, worker: Path) -> dict[str, Any]:
    case = CASES[name]
    with tempfile.TemporaryDirectory() as output:
        command = [str(worker), *job_of(name, frozen=True), f"--output={output}"]
        subprocess.run(command, check=True, capture_output=True, timeout=300)
        first, ids = read_model(Path(output) / "model")
    w = {key: torch.tensor(values, requires_grad=True) for key, values in first.items()}
    in_table = {key: key.rpartition(".")[2] in SPARSE for key in w}
    optimizers = [
        make_optimizer(case.dense, [w[key] for key in w if not in_table[key]]),
        make_optimizer(case.sparse, [w[key] for key in w if in_table[key]]),
    ]

    def place(column: str, cell: str) -> int:
        return ids[column].tolist().index(xxhash.xxh3_64_intdigest(cell.encode())) if cell else -1

    rows = list(csv.DictReader((FOLDER / "rows.csv").read_text().splitlines()))
    for start in range(0, len(rows), LANES * BATCH):
        batch = rows[start : start + LANES * BATCH]
        raw = torch.tensor([[float(row[column] or 0) for column in DENSE] for row in batch])
        places = {c: torch.tensor([place(c, row[c]) for row in batch]) for c in SPARSE}
        labels = torch.tensor([float(row[LABELS[case.loss]]) for row in batch])
        mean_loss(case, forward(case, w, raw.sign() * raw.abs().log1p(), places), labels).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return {key: values.detach().numpy() for key, values in w.items()}


if __name__ == "__main__":
    write_rows()
    for case_name in CASES:
        trained = train(case_name, FOLDER.parents[1] / "build/bin/worker")
        save_file(trained, FOLDER / f"{case_name}.safetensors")
