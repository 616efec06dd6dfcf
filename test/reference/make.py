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
from cases import BATCH, CASES, DENSE, FOLDER, LABELS, LANES, SPARSE, STEPS, job_of, rows_of
from networks import COUNTS, Network, is_statistic
from safetensors.numpy import save_file
from torch import Tensor
from weights import read_model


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


def write_more_rows() -> None:
    """The same, with a history and a picture."""
    draw = random.Random(2)
    header, *lines = (FOLDER / "rows.csv").read_text().splitlines()
    text = header + ",seen,picture\n"
    for line in lines:
        seen = " ".join(str(draw.randrange(9)) for _ in range(draw.randrange(6)))
        text += f"{line},{seen},{' '.join(str(draw.randrange(10)) for _ in range(60))}\n"
    (FOLDER / "more_rows.csv").write_text(text)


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
    w = {
        key: torch.tensor(values, requires_grad=not is_statistic(key))
        for key, values in first.items()
    }
    trained = [key for key in w if not is_statistic(key)]
    in_table = [key for key in trained if key.rpartition(".")[2] in SPARSE]
    optimizers = [make_optimizer(case.dense, [w[key] for key in trained if key not in in_table])]
    if in_table:
        optimizers.append(make_optimizer(case.sparse, [w[key] for key in in_table]))

    rows = list(csv.DictReader(rows_of(case).read_text().splitlines()))
    for start in range(0, len(rows), LANES * BATCH):
        step = rows[start : start + LANES * BATCH]
        changes = {key: torch.zeros_like(w[key]) for key in w if is_statistic(key)}
        lanes = LANES if case.preset in ("mobilenet", "two_tower") else 1  # Where they matter.
        for lane in range(lanes):
            own = step[len(step) * lane // lanes : len(step) * (lane + 1) // lanes]
            network = Network(case, w | {key: w[key].clone() for key in changes}, own, ids)
            (network.loss() * len(own) / len(step)).backward()
            for key, change in changes.items():
                change += (network.w[key] - w[key]) * (1 if key == COUNTS else len(own) / len(step))
        for key, change in changes.items():
            w[key] += change
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return {key: values.detach().numpy() for key, values in w.items()}


if __name__ == "__main__":
    write_rows()
    write_more_rows()
    for case_name in CASES:
        trained = train(case_name, FOLDER.parents[1] / "build/bin/worker")
        save_file(trained, FOLDER / f"{case_name}.safetensors")
