"""Times ONNX Runtime on an exported model.onnx, from ids that are hashed already. Prints JSON."""

import argparse
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from xxhash import xxh3_64_intdigest


def inputs_of(lines: list[str]) -> dict[str, np.ndarray]:
    rows = [line.split("\t") for line in lines]
    counts = np.array([[float(cell or 0) for cell in row[1:14]] for row in rows], np.float32)
    ids = [[[xxh3_64_intdigest(cell.encode())] for cell in row[14:]] for row in rows]
    return {
        "dense": np.copysign(np.log1p(np.abs(counts)), counts),
        "ids": np.array(ids, np.uint64).view(np.int64),
        "weights": np.array([[[cell != ""] for cell in row[14:]] for row in rows], np.float32),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("log", type=Path, help="in Criteo's layout")
    for name in "candidates", "threads", "seconds":
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    lines = args.log.read_text().splitlines()
    size = args.candidates
    requests = [inputs_of(lines[at : at + size]) for at in range(0, len(lines), size)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(args.model, options)
    first = session.run(None, requests[0])[0][:, 0].tolist()

    def call_often(_: int) -> list[float]:
        times = [time.perf_counter()]
        for request in itertools.cycle(requests):
            session.run(None, request)
            times.append(time.perf_counter())
            if times[-1] > times[0] + args.seconds:
                break
        return list(np.diff(times))

    with ThreadPoolExecutor(args.threads) as pool:
        waits = sum(pool.map(call_often, range(args.threads)), [])
    figures = {"rate": len(waits) / args.seconds, "p99_ms": 1000 * np.quantile(waits, 0.99)}
    print(json.dumps({"version": onnxruntime.__version__, "scores": first, **figures}))


if __name__ == "__main__":
    main()
