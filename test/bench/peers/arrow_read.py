"""Times pyarrow on one thread, on a click log in the page cache, and prints its rate as JSON."""

import argparse
import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import clicks
import pyarrow as pa
from pyarrow import csv, orc, parquet
from pyarrow import json as json_lines

BLOCK_SIZE = 2**18
BATCH_ROWS = 4096
PASSES = 3


def batches(log: Path) -> Iterable[pa.RecordBatch]:
    """Each is dropped once it is converted, so its memory stays in the cache."""
    file = pa.memory_map(str(log))
    options = clicks.csv_options(BLOCK_SIZE)
    if log.suffix == ".parquet":
        return parquet.ParquetFile(file).iter_batches(BATCH_ROWS, use_threads=False)
    if log.suffix == ".orc":
        stripes = orc.ORCFile(file)
        return map(stripes.read_stripe, range(stripes.nstripes))
    if log.suffix == ".jsonl":
        schema = pa.schema(options["convert_options"].column_types)
        return json_lines.open_json(
            file,
            json_lines.ReadOptions(use_threads=False, block_size=BLOCK_SIZE),
            json_lines.ParseOptions(explicit_schema=schema),
        )
    if codec := {".gz": "gzip", ".zst": "zstd"}.get(log.suffix):
        file = pa.CompressedInputStream(file, codec)
    return csv.open_csv(file, **options)


def rows_per_second(log: Path) -> float:
    start = time.perf_counter()
    return sum(map(len, batches(log))) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a log in Criteo's layout, or one of respell.py")
    log = parser.parse_args().log
    pa.set_cpu_count(1)
    pa.set_io_thread_count(1)
    try:
        rate = max(rows_per_second(log) for _ in range(PASSES))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read the log: {error}")
    print(json.dumps({"version": pa.__version__, "rows_per_second": rate}))


if __name__ == "__main__":
    main()
