"""Times one pass of DeepFM under TensorFlow's ParameterServerStrategy, with two workers and one
server, and prints its rate and test AUC as JSON.

The servers listen on every address, so run this in a network namespace of its own.
"""

import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import clicks
import numpy as np
import processes
import tensorflow as tf
from clicks import BATCH, DIM, FIELDS, PADDING, WARM_UP, WIDTH, WORKERS
from tensorflow import Tensor

STEPS_PER_CALL = 25
INTER_OP_THREADS = 2  # With one, the cluster hangs.
Cluster = dict[str, list[str]]


@tf.function(jit_compile=True)
def embed(rows: Tensor, dense: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first layer's input, the sum of each example's vectors, and the table's two terms."""
    vectors = rows[..., :DIM]
    total, flat = tf.reduce_sum(vectors, 1), tf.reshape(vectors, [-1, FIELDS * DIM])
    pairs = tf.reduce_sum(tf.square(total), 1) - tf.reduce_sum(tf.square(flat), 1)
    features = tf.concat([flat, tf.pad(dense, [[0, 0], [0, PADDING]])], 1)
    return features, total, (0.5 * pairs + tf.reduce_sum(rows[..., DIM], 1))[:, None]


@tf.function(jit_compile=True)
def embed_backward(rows: Tensor, total: Tensor, error: Tensor, delta: Tensor) -> Tensor:
    error = error[:, None]
    from_layers = tf.reshape(delta[:, : FIELDS * DIM], [-1, FIELDS, DIM])
    vectors = (total[:, None] - rows[..., :DIM]) * error + from_layers
    return tf.concat([vectors, tf.tile(error, [1, FIELDS, 1])], 2)


class Model:
    """One table and one flat vector of dense parameters, so that a step moves few tensors."""

    def __init__(self, hidden: list[int], table_rows: int) -> None:
        parts = clicks.initial_parameters(hidden)
        self.shapes, self.sizes = [part.shape for part in parts], [part.size for part in parts]
        self.params = tf.Variable(np.concatenate([part.ravel() for part in parts]))
        self.mean, self.variance = (tf.Variable(tf.zeros(sum(self.sizes))) for _ in range(2))
        self.steps = tf.Variable(0.0)
        self.table = tf.Variable(clicks.initial_table(table_rows))
        self.sums = tf.Variable(tf.zeros([table_rows, WIDTH]))

    def split(self, params: Tensor) -> list[Tensor]:
        return list(map(tf.reshape, tf.split(params, self.sizes), self.shapes))

    def forward(
        self, parts: list[Tensor], rows: Tensor, dense: Tensor
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """The logits, each layer's input, and the sum of each example's vectors."""
        linear, *hidden, top, top_bias = parts
        features, total, logits = embed(rows, dense)
        inputs = [features]
        for weight, bias in zip(hidden[::2], hidden[1::2], strict=True):
            inputs.append(tf.nn.relu(tf.nn.bias_add(inputs[-1] @ weight, bias)))
        return logits + dense @ linear + inputs[-1] @ top + top_bias, inputs, total

    def gradients(
        self, params: Tensor, rows: Tensor, dense: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Those of the mean log loss, for the dense parameters and for each of `rows`."""
        parts = self.split(params)
        logits, inputs, total = self.forward(parts, rows, dense)
        error = (tf.sigmoid(logits) - labels[:, None]) / BATCH
        grads: list[Tensor] = []
        delta = error
        for layer, weight in reversed(list(enumerate(parts[1::2]))):
            bias_grad = tf.raw_ops.BiasAddGrad(out_backprop=delta)
            grads[:0] = tf.matmul(inputs[layer], delta, transpose_a=True), bias_grad
            delta = tf.matmul(delta, weight, transpose_b=True)
            if layer > 0:
                delta = tf.raw_ops.ReluGrad(gradients=delta, features=inputs[layer])
        grads.insert(0, tf.matmul(dense, error, transpose_a=True))
        grad = tf.concat([tf.reshape(part, [-1]) for part in grads], 0)
        return grad, embed_backward(rows, total, error, delta)

    def pull(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The dense parameters and the wanted rows."""
        with tf.device(self.table.device):
            return self.params.read_value(), tf.gather(self.table, ids)

    def push(self, grad: Tensor, ids: Tensor, row_grads: Tensor) -> None:
        with tf.device(self.table.device):
            step = self.steps.assign_add(1.0)
            tf.raw_ops.ResourceApplyAdam(
                var=self.params.handle,
                m=self.mean.handle,
                v=self.variance.handle,
                beta1_power=0.9**step,
                beta2_power=0.999**step,
                lr=clicks.ADAM_RATE,
                beta1=0.9,
                beta2=0.999,
                epsilon=1e-8,
                grad=grad,
            )
            tf.raw_ops.ResourceSparseApplyAdagradV2(
                var=self.table.handle,
                accum=self.sums.handle,
                lr=clicks.ADAGRAD_RATE,
                epsilon=clicks.ADAGRAD_EPSILON,
                grad=row_grads,
                indices=ids,
            )

    @tf.function
    def train(self, data: Iterator[list[Tensor]], first: Tensor, end: Tensor) -> None:
        """Trains on a range of batches. Only the distinct rows of each one travel."""
        ids, dense, labels = next(data)
        for batch in tf.range(first, end):
            distinct, places = tf.unique(tf.reshape(ids[batch], [-1]))
            places = tf.reshape(places, [BATCH, FIELDS])
            params, rows = self.pull(distinct)
            grad, row_grads = self.gradients(
                params, tf.gather(rows, places), dense[batch], labels[batch]
            )
            row_grads = tf.math.unsorted_segment_sum(row_grads, places, tf.size(distinct))
            self.push(grad, distinct, row_grads)

    def logits(self, test: clicks.Clicks) -> np.ndarray:
        rows = tf.gather(self.table, test.ids)
        return self.forward(self.split(self.params), rows, tf.constant(test.dense))[0].numpy()[:, 0]


def resident_batches(folder: Path, train: clicks.Clicks, batches: int) -> tf.data.Dataset:
    """Every batch as one repeated element. A worker reads it once, and then only slices it."""
    tensors = []
    for name, array in vars(train).items():
        file = tf.io.read_file(str(clicks.array_path(folder, "train", name)))
        values = tf.io.decode_raw(file, array.dtype)[-array.size :]  # Without the header.
        rows = tf.reshape(values, array.shape)[: batches * BATCH]
        tensors.append(tf.reshape(rows, [batches, BATCH, *array.shape[1:]]))
    return tf.data.Dataset.from_tensors(tuple(tensors)).repeat()


def coordinate(args: Namespace, cluster: Cluster) -> processes.Report:
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(cluster), rpc_layer="grpc"
    )
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    train, test = clicks.load(args.folder, "train"), clicks.load(args.folder, "test")
    warm_up, batches = WORKERS * WARM_UP, WORKERS * len(train.share(0, WORKERS)) // BATCH
    with strategy.scope():
        model = Model(args.hidden, train.table_rows())
    data = iter(
        coordinator.create_per_worker_dataset(lambda: resident_batches(args.folder, train, batches))
    )

    def run(first: int, end: int, steps_per_call: int) -> None:
        calls = -((first - end) // (steps_per_call * WORKERS)) * WORKERS
        bounds = [tf.constant(first + (end - first) * i // calls) for i in range(calls + 1)]
        for i in range(calls):
            coordinator.schedule(model.train, (data, bounds[i], bounds[i + 1]))
        coordinator.join()

    run(0, warm_up, WARM_UP // 2)
    start = time.perf_counter()
    run(warm_up, batches, STEPS_PER_CALL)
    seconds = time.perf_counter() - start
    if (steps := int(model.steps.numpy())) != batches:
        raise RuntimeError(f"the server applied {steps} updates for {batches} batches")
    auc = clicks.auc(test.labels, model.logits(test))
    return clicks.report(tf.__version__, (batches - warm_up) * BATCH, seconds, auc)


def serve(cluster: Cluster, job: str, index: int) -> None:
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=1, inter_op_parallelism_threads=INTER_OP_THREADS
    )
    tf.distribute.Server(cluster, job, index, protocol="grpc", config=config).join()


def main() -> None:
    args = clicks.peer_parser(__doc__).parse_args()
    server, *workers = processes.free_addresses(1 + WORKERS)
    cluster = {"ps": [server], "worker": workers}
    roles: dict[str, processes.Role] = {"the coordinator": partial(coordinate, args, cluster)}
    for job, addresses in cluster.items():
        for index in range(len(addresses)):
            roles[f"{job} {index}"] = partial(serve, cluster, job, index)
    environment = {
        "OMP_NUM_THREADS": "1",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "TF_NUM_INTEROP_THREADS": str(INTER_OP_THREADS),
        "TF_NUM_INTRAOP_THREADS": "1",
        "no_grpc_proxy": "127.0.0.1",
    }
    processes.run(roles, environment)


if __name__ == "__main__":
    main()
