"""Writes a click log in Criteo's layout again, in the format that each new name's suffix gives."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import clicks
import numpy as np
import pyarrow as pa
from pyarrow import csv, orc, parquet

ROW_GROUP = 65536
Row = dict[str, Any]


def fields(row: Row) -> list[tuple[int, int]]:
    """The categories' numbers, and the indexes of their values."""
    values = enumerate(row[name] for name in clicks.CATEGORIES)
    return [(field, int(value, 16)) for field, value in values if value]


def present(row: Row) -> Row:
    return {name: value for name, value in row.items() if value not in (None, "")}


LINES: dict[str, Callable[[Row], str]] = {
    ".jsonl": lambda row: json.dumps(present(row), separators=(",", ":")),
    ".slots": lambda row: " ".join(f"{name}:{value}" for name, value in present(row).items()),
    ".multislot": lambda row: " ".join(
        "0" if value in (None, "") else f"1 {value}" for value in row.values()
    ),
    ".libsvm": lambda row: " ".join([str(row["label"]), *(f"{i}:1" for _, i in fields(row))]),
    ".libffm": lambda row: " ".join([str(row["label"]), *(f"{f}:{i}:1" for f, i in fields(row))]),
}


def read_table(log: Path) -> pa.Table:
    table = csv.read_csv(log, **clicks.csv_options(2**20))
    types = {field.name: field.type for field in table.schema}
    return table.cast(pa.schema(types | dict.fromkeys(clicks.CATEGORIES, pa.string())))


def write(log: Path, path: Path) -> None:
    if codec := {".gz": "gzip", ".zst": "zstd"}.get(path.suffix):
        # One member, as the tools of these names write it.
        path.write_bytes(pa.Codec(codec, 3).compress(log.read_bytes()))
        return
    table = read_table(log)
    if path.suffix == ".parquet":
        parquet.write_table(table, path, row_group_size=ROW_GROUP)
    elif path.suffix == ".orc":
        orc.write_table(table, path, compression="snappy", stripe_size=2**24)
    elif path.suffix == ".npy":
        columns = [table[name].fill_null(0).to_numpy() for name in ("label", *clicks.COUNTS)]
        np.save(path, np.stack(columns, 1).astype(np.float32))
    else:
        with path.open("w") as file:
            for batch in table.to_batches():
                file.writelines(LINES[path.suffix](row) + "\n" for row in batch.to_pylist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("new", type=Path)
    arguments = parser.parse_args()
    write(arguments.log, arguments.new)
    print(json.dumps({"bytes": arguments.new.stat().st_size}))


if __name__ == "__main__":
    main()
