"""Times one pass of DeepFM in Paddle Fleet's asynchronous parameter-server mode, with two workers
and one server, and prints its rate and test AUC as JSON.

The server listens on every address, so run this in a network namespace of its own.
"""

import multiprocessing
import os
import socket
import time
from argparse import Namespace
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path

import clicks
import numpy as np
import paddle
import processes
from clicks import BATCH, DENSE, DIM, FIELDS, PADDING, WARM_UP, WIDTH, WORKERS
from paddle import static
from paddle.distributed import fleet
from paddle.static import Variable

# By default a worker merges 12 batches into each push, and learns next to nothing in one pass.
CLIENT_FLAGS = {
    "pserver_push_dense_merge_limit": 1,
    "pserver_push_sparse_merge_limit": 1,
    "pserver_max_async_call_num": 1,
}
ADAGRAD_FLOOR = 1.0


def parameter_like(values: np.ndarray) -> Variable:
    """A uniform parameter of the same range. The server cannot start from given values."""
    bound = float(np.abs(values).max())
    initializer = paddle.nn.initializer.Uniform(-bound, bound)
    return static.create_parameter(values.shape, "float32", default_initializer=initializer)


def build_model(hidden: list[int]) -> tuple[list[Variable], Variable, Variable]:
    """The inputs, the logits and the loss. All fields share one slot and one table."""
    ids = static.data("ids", [-1, FIELDS], "int64")
    dense = static.data("dense", [-1, DENSE], "float32")
    labels = static.data("labels", [-1, 1], "float32")
    linear, *layers, top, top_bias = map(parameter_like, clicks.initial_parameters(hidden))
    rows = static.nn.sparse_embedding(
        ids.reshape([-1, 1]), [1, WIDTH], padding_idx=clicks.UNSEEN, param_attr="table"
    )
    weights, vectors = paddle.split(rows, [1, DIM], axis=1)  # Paddle keeps the weight first.
    flat = vectors.reshape([-1, FIELDS * DIM])
    total = vectors.reshape([-1, FIELDS, DIM]).sum(1)
    pairs = total.square().sum(1, keepdim=True) - flat.square().sum(1, keepdim=True)
    deep = paddle.concat([flat, dense, dense[:, :PADDING] * 0], 1)
    for weight, bias in zip(layers[::2], layers[1::2], strict=True):
        deep = paddle.nn.functional.relu(deep @ weight + bias)
    logits = weights.reshape([-1, FIELDS]).sum(1, keepdim=True) + dense @ linear
    logits += 0.5 * pairs + deep @ top + top_bias
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logits, labels)
    return [ids, dense, labels], logits, loss


def make_strategy() -> fleet.DistributedStrategy:
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    table = strategy.strategy.downpour_table_param.add()
    table.table_name, table.table_class, table.shard_num = "table", "MemorySparseTable", 1
    accessor = table.accessor
    accessor.accessor_class = "SparseAccessor"
    # Paddle's Adagrad steps by rate * g * sqrt(floor / (floor + the earlier squares)), where g
    # is an id's mean gradient times the number of fields. A much lower floor diverges.
    for rule in accessor.embed_sgd_param, accessor.embedx_sgd_param:
        rule.name = "StdAdaGradSGDRule"
        rule.adagrad.learning_rate = clicks.ADAGRAD_RATE / ADAGRAD_FLOOR**0.5
        rule.adagrad.initial_g2sum = ADAGRAD_FLOOR
        rule.adagrad.initial_range = clicks.EMBEDDING_RANGE
    return strategy


def load_dataset(
    examples: clicks.Clicks, inputs: list[Variable], file: Path
) -> fleet.InMemoryDataset:
    """Paddle fills its memory only from text, in which each slot is a count and the values."""
    line = f"{FIELDS}{' %d' * FIELDS} {DENSE}{' %.7g' * DENSE} 1 %d\n"
    with file.open("w") as text:
        for row in range(0, len(examples), BATCH):
            batch = examples[row : row + BATCH]
            parts = zip(
                batch.ids.tolist(), batch.dense.tolist(), batch.labels.tolist(), strict=True
            )
            text.writelines(line % (*ids, *dense, label) for ids, dense, label in parts)
    dataset = paddle.distributed.InMemoryDataset()
    dataset.init(batch_size=BATCH, thread_num=1, use_var=inputs, pipe_command="cat")
    dataset.set_filelist([str(file)])
    dataset.load_into_memory()
    file.unlink()
    return dataset


def wait_for_server() -> None:
    """Paddle's workers fail if they are ready first."""
    host, port = os.environ["PADDLE_PSERVERS_IP_PORT_LIST"].split(":")
    while True:
        try:
            return socket.create_connection((host, int(port))).close()
        except ConnectionRefusedError:
            time.sleep(0.05)


def run_node(
    args: Namespace, identity: dict[str, str], barrier: Barrier
) -> processes.Report | None:
    os.environ.update(identity)
    paddle.enable_static()
    fleet.init()
    inputs, logits, loss = build_model(args.hidden)
    optimizer = paddle.optimizer.Adam(clicks.ADAM_RATE)
    fleet.distributed_optimizer(optimizer, make_strategy()).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return None

    rank, program = fleet.worker_index(), static.default_main_program()
    executor = static.Executor(paddle.CPUPlace())
    executor.run(static.default_startup_program())
    flags = " ".join(f"-{name}={value}" for name, value in CLIENT_FLAGS.items())
    fleet.fleet._runtime_handle.ps_desc_builder.ps_desc.init_gflags = flags
    wait_for_server()
    fleet.init_worker()
    mine = clicks.load(args.folder, "train").share(rank, WORKERS)
    warm_up = load_dataset(mine[: WARM_UP * BATCH], inputs, Path(f"warm_up{rank}.txt"))
    timed = load_dataset(mine[WARM_UP * BATCH :], inputs, Path(f"timed{rank}.txt"))

    def train(dataset: fleet.InMemoryDataset) -> None:
        executor.train_from_dataset(program, dataset)
        barrier.wait()

    barrier.wait()
    train(warm_up)
    start = time.perf_counter()
    train(timed)
    seconds = time.perf_counter() - start
    if rank > 0:
        return None
    test = clicks.load(args.folder, "test")
    feed = {"ids": test.ids.astype(np.int64), "dense": test.dense}
    scores = executor.run(
        program._prune_with_input(list(feed), [logits.name]), feed, [logits.name]
    )[0]
    examples = WORKERS * (len(mine) - WARM_UP * BATCH)
    return clicks.report(
        paddle.__version__, examples, seconds, clicks.auc(test.labels, scores[:, 0])
    )


def main() -> None:
    args = clicks.peer_parser(__doc__).parse_args()
    server, *workers = processes.free_addresses(1 + WORKERS)
    host, port = server.split(":")
    barrier = multiprocessing.get_context("spawn").Barrier(WORKERS)
    identities = {"the server": {"TRAINING_ROLE": "PSERVER", "PADDLE_PORT": port}}
    for rank, address in enumerate(workers):
        identities[f"worker {rank}"] = {
            "TRAINING_ROLE": "TRAINER",
            "PADDLE_TRAINER_ID": str(rank),
            "PADDLE_PORT": address.split(":")[1],
        }
    environment = {
        "POD_IP": host,
        "PADDLE_PSERVERS_IP_PORT_LIST": server,
        "PADDLE_TRAINER_ENDPOINTS": ",".join(workers),
        "PADDLE_TRAINERS_NUM": str(WORKERS),
        "FLAGS_enable_pir_api": "0",
        "OMP_NUM_THREADS": "1",
    }
    roles: dict[str, processes.Role] = {
        name: partial(run_node, args, identity, barrier) for name, identity in identities.items()
    }
    processes.run(roles, environment)


if __name__ == "__main__":
    main()
