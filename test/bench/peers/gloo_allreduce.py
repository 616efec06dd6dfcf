"""Times Gloo's allreduce of 1 MiB of float32 between two ranks over loopback TCP, and prints the
median seconds as JSON."""

import argparse
from functools import partial
from pathlib import Path

import processes
import torch
import torch.distributed as dist
from allreduce import FLOATS, RANKS, median_seconds


def measure(rank: int) -> processes.Report | None:
    dist.init_process_group("gloo", Path("gloo").resolve().as_uri(), rank=rank, world_size=RANKS)
    values = torch.ones(FLOATS)
    dist.all_reduce(values)
    if not values.eq(RANKS).all():
        raise RuntimeError("the sum is wrong")
    values.zero_()  # Repeated sums of anything else would overflow.
    seconds = median_seconds(partial(dist.all_reduce, values))
    version = torch.__version__.partition("+")[0]
    return {"version": version, "seconds": seconds} if rank == 0 else None


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    roles: dict[str, processes.Role] = {
        f"rank {rank}": partial(measure, rank) for rank in range(RANKS)
    }
    processes.run(roles, {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"})


if __name__ == "__main__":
    main()
