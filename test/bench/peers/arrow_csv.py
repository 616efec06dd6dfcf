"""Times pyarrow's CSV reader on one thread, on a click log in the page cache, and prints its rate
as JSON."""

import argparse
import json
import sys
import time
from pathlib import Path

import clicks
import pyarrow as pa
from pyarrow import csv

BLOCK_SIZE = 2**18
PASSES = 3


def rows_per_second(log: Path) -> float:
    """Of one pass. Each block is dropped once it is converted, so its memory stays in the cache."""
    start = time.perf_counter()
    with pa.memory_map(str(log)) as file:
        rows = sum(map(len, csv.open_csv(file, **clicks.csv_options(BLOCK_SIZE))))
    return rows / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a log in Criteo's layout")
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
