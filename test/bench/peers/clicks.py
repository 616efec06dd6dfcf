"""Turns click logs in Criteo's layout into the arrays that the peers train on.

As a module it holds what the DeepFM peers share, and needs only numpy.
"""

import argparse
import itertools
import json
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

DENSE, FIELDS, DIM = 13, 26, 16
WIDTH = DIM + 1  # A table row is an embedding, then a linear weight.
PADDING = 3  # The 429 inputs of the first layer become 432, which suits the matrix kernels.
INPUTS = FIELDS * DIM + DENSE + PADDING
BATCH, WORKERS = 512, 2
ADAM_RATE, ADAGRAD_RATE, ADAGRAD_EPSILON, EMBEDDING_RANGE = 1e-3, 1e-2, 1e-6, 0.01
WARM_UP = 10  # Each worker's first batches, which are trained on but not timed.
UNSEEN = 0  # A row of zeros, for the ids that training never met.

COUNTS = [f"I{i + 1}" for i in range(DENSE)]
CATEGORIES = [f"C{i + 1}" for i in range(FIELDS)]


@dataclass(frozen=True)
class Clicks:
    """Examples along the first axis of each array."""

    ids: np.ndarray  # int32 numbers of table rows
    dense: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "Clicks":
        return Clicks(self.ids[rows], self.dense[rows], self.labels[rows])

    def share(self, rank: int, workers: int) -> "Clicks":
        """A worker's examples. Those that would not make a full batch for each are left out."""
        size = len(self) // (workers * BATCH) * BATCH
        return self[rank * size : (rank + 1) * size]

    def table_rows(self) -> int:
        return int(self.ids.max()) + 1


def array_path(folder: Path, part: str, name: str) -> Path:
    return folder / f"{part}_{name}.npy"


def load(folder: Path, part: str) -> Clicks:
    """Reads the part "train" or "test" into memory."""
    return Clicks(*(np.load(array_path(folder, part, field.name)) for field in fields(Clicks)))


def initial_table(rows: int) -> np.ndarray:
    table = np.random.default_rng(1).random((rows, WIDTH), np.float32)
    table -= 0.5
    table *= 2 * EMBEDDING_RANGE
    table[UNSEEN] = 0
    return table


def initial_parameters(hidden: list[int]) -> list[np.ndarray]:
    """The dense inputs' linear weights, then each layer's [inputs, outputs] matrix and bias."""
    random = np.random.default_rng(2)

    def matrix(inputs: int, outputs: int) -> np.ndarray:
        return (random.uniform(-1, 1, (inputs, outputs)) * inputs**-0.5).astype(np.float32)

    parameters = [matrix(DENSE, 1)]
    for inputs, outputs in itertools.pairwise([INPUTS, *hidden, 1]):
        parameters += matrix(inputs, outputs), np.zeros(outputs, np.float32)
    return parameters


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a click scores above a non-click. A tie counts half."""
    if not np.isfinite(scores).all():
        raise ValueError("training diverged: some scores are not finite")
    clicks, others = scores[labels > 0], np.sort(scores[labels <= 0])
    below = np.searchsorted(others, clicks, "left") + np.searchsorted(others, clicks, "right")
    return float(below.mean() / (2 * len(others)))


def report(version: str, examples: int, seconds: float, area: float) -> dict[str, Any]:
    return {"version": version, "examples_per_second": examples / seconds, "auc": area}


def training_folder(text: str) -> Path:
    folder = Path(text).resolve()
    labels = array_path(folder, "train", "labels")
    if not labels.is_file():
        raise argparse.ArgumentTypeError(f"{labels} is missing; run clicks.py first")
    needed = 2 * WARM_UP * WORKERS * BATCH
    if len(np.load(labels, mmap_mode="r")) < needed:
        raise argparse.ArgumentTypeError(f"a measurement needs {needed} training rows or more")
    return folder


def peer_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=training_folder, help="the arrays that clicks.py wrote")
    parser.add_argument(
        "--hidden",
        type=int,
        nargs="+",
        default=[400, 400, 400],
        metavar="WIDTH",
        help="the hidden layers (default: 400 400 400)",
    )
    return parser


def csv_options(block_size: int) -> dict[str, Any]:
    """How pyarrow reads a log. A missing count is null, and a missing category is empty."""
    import pyarrow as pa
    from pyarrow import csv

    types = {"label": pa.int8()}
    types |= dict.fromkeys(COUNTS, pa.int32()) | dict.fromkeys(CATEGORIES, pa.binary())
    return {
        "read_options": csv.ReadOptions(
            column_names=list(types), block_size=block_size, use_threads=False
        ),
        "parse_options": csv.ParseOptions(delimiter="\t", quote_char=False),
        "convert_options": csv.ConvertOptions(column_types=types, null_values=[""]),
    }


def convert(train_log: Path, test_log: Path) -> dict[str, Clicks]:
    """Numbers each column's values in the order in which training meets them."""
    import pyarrow as pa
    from pyarrow import csv

    train, test = (csv.read_csv(log, **csv_options(2**20)) for log in (train_log, test_log))
    both = pa.concat_tables([train, test])
    ids, next_row = np.empty((FIELDS, len(both)), np.int32), UNSEEN + 1
    for field, name in enumerate(CATEGORIES):
        codes = both[name].combine_chunks().dictionary_encode().indices.to_numpy()
        known = codes[: len(train)].max() + 1
        ids[field] = np.where(codes < known, codes + next_row, UNSEEN)
        next_row += known
    counts = np.array([both[name].fill_null(0).to_numpy() for name in COUNTS], np.float32)
    dense = np.copysign(np.log1p(np.abs(counts)), counts)
    clicks = Clicks(ids.T.copy(), dense.T.copy(), both["label"].to_numpy().astype(np.float32))
    return {"train": clicks[: len(train)], "test": clicks[len(train) :]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="the training log")
    parser.add_argument("test", type=Path, help="the test log")
    parser.add_argument("folder", type=Path, help="where the arrays go")
    args = parser.parse_args()
    try:
        parts = convert(args.train, args.test)
        args.folder.mkdir(parents=True, exist_ok=True)
        for part, clicks in parts.items():
            for name, array in vars(clicks).items():
                np.save(array_path(args.folder, part, name), array)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot convert the logs: {error}")
    sizes = {f"{part}_rows": len(clicks) for part, clicks in parts.items()}
    print(json.dumps({**sizes, "table_rows": parts["train"].table_rows()}))


if __name__ == "__main__":
    main()
