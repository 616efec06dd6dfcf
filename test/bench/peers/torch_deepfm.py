"""Times one pass of DeepFM in PyTorch, and prints its rate and test AUC as JSON."""

import threading
import time
import warnings
from argparse import Namespace
from functools import partial
from pathlib import Path

import clicks
import processes
import torch
import torch.distributed as dist
from clicks import BATCH, FIELDS, WARM_UP, WIDTH, WORKERS
from torch import Tensor
from torch.distributed import rpc
from torch_model import Batch, Deduplicator, Network, Table, gather, sum_rows


class Single:
    """The whole model in one process."""

    def __init__(self, hidden: list[int], table_rows: int) -> None:
        self.network, self.table = Network(hidden), Table(table_rows)
        self.deduplicate = Deduplicator(table_rows)

    def train(self, batches: list[Batch]) -> None:
        for batch in batches:
            ids, places = self.deduplicate(batch.ids)
            grad, row_grads = self.network.gradients(batch, self.table.weights(batch.ids))
            self.network.adam(grad)
            self.table.adagrad(ids, sum_rows(row_grads, places, len(ids)))

    def logits(self, batch: Batch) -> Tensor:
        return self.network.forward(batch, self.table.weights(batch.ids))[0]


class Replica(Single):
    """Data parallelism over Gloo. Ranks share their ids first, so one allreduce carries all
    gradients, where the DistributedDataParallel wrapper would gather a sparse tensor."""

    def train(self, batches: list[Batch]) -> None:
        everyone = torch.empty(WORKERS, BATCH * FIELDS, dtype=torch.int64)
        for batch in batches:
            sharing = dist.all_gather(list(everyone), batch.ids, async_op=True)
            grad, row_grads = self.network.gradients(batch, self.table.weights(batch.ids))
            sharing.wait()
            # On one thread the same positions win on every rank, so the replicas agree.
            ids, places = self.deduplicate(everyone.view(-1))
            mine = places.view(WORKERS, -1)[dist.get_rank()]
            both = torch.cat([grad, sum_rows(row_grads, mine, len(ids)).view(-1)])
            dist.all_reduce(both.div_(WORKERS))
            self.network.adam(both[: len(grad)])
            self.table.adagrad(ids, both[len(grad) :].view(-1, WIDTH))
        dist.barrier()


server = Namespace(lock=threading.Lock())  # The server's process adds `network` and `table`.


def exchange(update: tuple[Tensor, Tensor, Tensor] | None, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """On the server: applies an update, and returns the dense parameters and the wanted rows."""
    if update:
        grad, ids, row_grads = update
        with server.lock:
            server.network.adam(grad)
            server.table.adagrad(ids, row_grads)
    return server.network.params, server.table.weights(wanted)


class Client:
    """An asynchronous worker. While it computes a batch, one call pushes the batch before and
    pulls for the batch after."""

    def __init__(self, hidden: list[int], table_rows: int) -> None:
        self.network, self.deduplicate = Network(hidden), Deduplicator(table_rows)

    def train(self, batches: list[Batch]) -> None:
        ids, places = self.deduplicate(batches[0].ids)
        reply, update = rpc.rpc_async("server", exchange, (None, ids)), None
        for batch, following in zip(batches, [*batches[1:], batches[-1]], strict=True):
            next_ids, next_places = self.deduplicate(following.ids)
            self.network.params, rows = reply.wait()
            reply = rpc.rpc_async("server", exchange, (update, next_ids))
            grad, row_grads = self.network.gradients(batch, gather(rows, places))
            update = grad, ids, sum_rows(row_grads, places, len(ids))
            ids, places = next_ids, next_places
        reply.wait()
        rpc.rpc_sync("server", exchange, (update, ids[:1]))
        dist.barrier()

    def logits(self, batch: Batch) -> Tensor:
        self.network.params, rows = rpc.rpc_sync("server", exchange, (None, batch.ids))
        return self.network.forward(batch, rows)[0]


TRAINERS: dict[str, type[Single | Client]] = {"single": Single, "ddp": Replica, "ps": Client}


def join_rpc(name: str, rank: int) -> None:
    warnings.filterwarnings("ignore", "You are using a Backend")  # RPC's, about its own code.
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=Path("rpc").resolve().as_uri(), rpc_timeout=120, num_worker_threads=WORKERS
    )
    rpc.init_rpc(name, rank=rank, world_size=WORKERS + 1, rpc_backend_options=options)


def serve(args: Namespace) -> None:
    server.network = Network(args.hidden)
    server.table = Table(clicks.load(args.folder, "train").table_rows())
    join_rpc("server", WORKERS)


def work(args: Namespace, rank: int, workers: int) -> processes.Report | None:
    if args.mode == "ps":
        join_rpc(f"worker{rank}", rank)
    if workers > 1:
        dist.init_process_group(
            "gloo", Path("gloo").resolve().as_uri(), rank=rank, world_size=workers
        )
    train, test = clicks.load(args.folder, "train"), clicks.load(args.folder, "test")
    mine = train.share(rank, workers)
    batches = [Batch.of(mine[row : row + BATCH]) for row in range(0, len(mine), BATCH)]
    trainer = TRAINERS[args.mode](args.hidden, train.table_rows())

    with torch.inference_mode():
        trainer.train(batches[:WARM_UP])
        start = time.perf_counter()
        trainer.train(batches[WARM_UP:])
        seconds = time.perf_counter() - start
    if rank > 0:
        return None
    auc = clicks.auc(test.labels, trainer.logits(Batch.of(test)).numpy())
    examples = workers * BATCH * len(batches[WARM_UP:])
    return clicks.report(torch.__version__.partition("+")[0], examples, seconds, auc)


def main() -> None:
    parser = clicks.peer_parser(__doc__)
    parser.add_argument(
        "--mode",
        choices=TRAINERS,
        default="single",
        help="one process, two replicas, or two workers and an RPC parameter server",
    )
    args = parser.parse_args()
    workers = 1 if args.mode == "single" else WORKERS
    roles: dict[str, processes.Role] = {
        f"worker {rank}": partial(work, args, rank, workers) for rank in range(workers)
    }
    if args.mode == "ps":
        roles["the server"] = partial(serve, args)
    threads = WORKERS // workers
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "TP_SOCKET_IFNAME": "lo"}
    processes.run(roles, {"OMP_NUM_THREADS": str(threads), **loopback})


if __name__ == "__main__":
    main()
