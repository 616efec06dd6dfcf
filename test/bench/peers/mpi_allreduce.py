"""Times Open MPI's allreduce of 1 MiB of float32 between two ranks over loopback TCP, and prints
the median seconds as JSON.

mpirun listens on every address, so run this in a network namespace of its own.
"""

import argparse
import json
import shutil
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import processes
from allreduce import FLOATS, RANKS, median_seconds

TIME_LIMIT = 120  # seconds
SETTINGS = {
    "pml": "ob1",
    "btl": "tcp,self",
    "btl_tcp_if_include": "lo",
    "oob_tcp_if_include": "lo",
    "coll": "tuned,basic,libnbc",  # The others may use shared memory.
}


def measure() -> None:
    from mpi4py import MPI  # Importing it joins the job.

    values = np.ones(FLOATS, np.float32)
    allreduce = partial(MPI.COMM_WORLD.Allreduce, MPI.IN_PLACE, values)
    allreduce()
    if (values != RANKS).any():
        raise RuntimeError("the sum is wrong")
    values.fill(0)  # Repeated sums of anything else would overflow.
    seconds = median_seconds(allreduce)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps({"version": ".".join(map(str, MPI.get_vendor()[1])), "seconds": seconds}))


def launch() -> None:
    mpirun = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
    if not mpirun:
        sys.exit("there is no mpirun; install openmpi-bin")
    command = [mpirun, "--allow-run-as-root", "--oversubscribe", "-n", str(RANKS)]
    command += ["--timeout", str(TIME_LIMIT)]
    for name, value in SETTINGS.items():
        command += ["--mca", name, value]
    command += [sys.executable, "-m", "mpi4py", __file__, "--as-rank"]
    end_with_us = partial(processes.end_with_parent, signal.SIGTERM)
    if status := subprocess.call(command, stdin=subprocess.DEVNULL, preexec_fn=end_with_us):
        sys.exit(f"mpirun failed with status {status}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    if parser.parse_args().as_rank:
        measure()
    else:
        launch()


if __name__ == "__main__":
    main()
