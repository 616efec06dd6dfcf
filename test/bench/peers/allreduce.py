"""What the allreduce peers share."""

import statistics
import time
from collections.abc import Callable

RANKS = 2
FLOATS = 2**20 // 4
WARM_UP, CALLS = 50, 500


def median_seconds(allreduce: Callable[[], object]) -> float:
    """Of one call among many, made back to back. Every rank must call this."""
    times = []
    for _ in range(WARM_UP + CALLS):
        start = time.perf_counter()
        allreduce()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP:])
