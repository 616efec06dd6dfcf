"""DeepFM's table and network in PyTorch, tuned for CPUs.

All fields share one table, and all dense parameters one flat tensor. The backward pass is written
out, which saves autograd's copies and lets oneDNN do every large product.
"""

from typing import NamedTuple

import clicks
import torch
import torch.nn.functional as F
from clicks import DIM, FIELDS, PADDING, WIDTH
from torch import Tensor


class Batch(NamedTuple):
    ids: Tensor  # Flat: FIELDS for each example.
    dense: Tensor
    labels: Tensor

    @staticmethod
    def of(examples: clicks.Clicks) -> "Batch":
        ids, dense, labels = map(torch.from_numpy, vars(examples).values())
        return Batch(ids.view(-1).long(), dense, labels)


def gather(matrix: Tensor, rows: Tensor) -> Tensor:
    """Bags of one beat index_select, because their kernel prefetches."""
    return F.embedding_bag(rows, matrix, torch.arange(len(rows)), mode="sum")


def sum_rows(grads: Tensor, places: Tensor, count: int) -> Tensor:
    return grads.new_zeros(count, WIDTH).index_add_(0, places, grads)


class Deduplicator:
    """Finds the distinct ids without a sort: one position wins each id's slot."""

    def __init__(self, table_rows: int) -> None:
        self.slots = torch.zeros(table_rows, dtype=torch.int32)

    def __call__(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct ids, and each id's place among them."""
        positions = torch.arange(len(ids), dtype=torch.int32)
        winners = self.slots.scatter_(0, ids, positions).gather(0, ids)
        won = winners == positions
        places = (won.cumsum(0) - 1).index_select(0, winners)
        return ids.index_select(0, won.nonzero()[:, 0]), places


class Table:
    """Each id's weights, and next to them their Adagrad sums."""

    def __init__(self, rows: int) -> None:
        self.rows = F.pad(torch.from_numpy(clicks.initial_table(rows)), (0, WIDTH))
        self.halves = self.rows.view(-1, WIDTH)

    def weights(self, ids: Tensor) -> Tensor:
        return gather(self.halves, 2 * ids)

    def adagrad(self, distinct_ids: Tensor, grads: Tensor) -> None:
        weights, sums = self.weights(distinct_ids), gather(self.halves, 2 * distinct_ids + 1)
        torch._fused_adagrad_(
            [weights],
            [grads],
            [sums],
            [torch.ones(())],
            lr=clicks.ADAGRAD_RATE,
            lr_decay=0.0,
            weight_decay=0.0,
            eps=clicks.ADAGRAD_EPSILON,
            maximize=False,
        )
        # As int64 there are half as many elements to index.
        self.rows.view(torch.int64)[distinct_ids] = torch.cat([weights, sums], 1).view(torch.int64)


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right by oneDNN. Given a bias, it adds that and applies ReLU."""
    activation = "none" if bias is None else "relu"
    return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, activation, [], "")


def embed(rows: Tensor, dense: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first layer's input, the sum of each example's vectors, and the table's two terms."""
    vectors = rows[..., :DIM].flatten(1)
    total = vectors.view(-1, FIELDS, DIM).sum(1)
    pairs = total.square().sum(1) - vectors.square().sum(1)
    features = torch.cat([vectors, F.pad(dense, (0, PADDING))], 1)
    return features, total, 0.5 * pairs + rows[..., DIM].sum(1)


def embed_backward(rows: Tensor, total: Tensor, error: Tensor, delta: Tensor) -> Tensor:
    error = error[:, None, None]
    from_layers = delta[:, : FIELDS * DIM].view(-1, FIELDS, DIM)
    vectors = torch.addcmul(from_layers, total[:, None] - rows[..., :DIM], error)
    return torch.cat([vectors, error.expand(-1, FIELDS, 1)], 2)


class Network:
    """The dense parameters, with their gradients and Adam."""

    def __init__(self, hidden: list[int]) -> None:
        parts = [torch.from_numpy(part) for part in clicks.initial_parameters(hidden)]
        self.shapes, self.sizes = [part.shape for part in parts], [part.numel() for part in parts]
        self.params = torch.cat([part.view(-1) for part in parts])
        self.mean, self.variance = torch.zeros_like(self.params), torch.zeros_like(self.params)
        self.steps = torch.zeros(())

    def parts(self) -> list[Tensor]:
        return list(map(Tensor.view, self.params.split_with_sizes(self.sizes), self.shapes))

    def forward(self, batch: Batch, rows: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
        """The logits, each layer's input, and the sum of each example's vectors."""
        linear, *hidden, top, top_bias = self.parts()
        features, total, logits = embed(rows.view(-1, FIELDS, WIDTH), batch.dense)
        inputs = [features]
        for weight, bias in zip(hidden[::2], hidden[1::2], strict=True):
            inputs.append(product(inputs[-1], weight, bias))
        logits += batch.dense @ linear[:, 0] + inputs[-1] @ top[:, 0] + top_bias
        return logits, inputs, total

    def gradients(self, batch: Batch, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the mean log loss, for the dense parameters and for each of `rows`."""
        logits, inputs, total = self.forward(batch, rows)
        *weights, top = self.parts()[1::2]
        error = (logits.sigmoid() - batch.labels) / len(logits)
        grads, delta = [error @ inputs[-1], error.sum()], error[:, None] * top.T
        for layer in reversed(range(len(weights))):
            delta = torch.ops.aten.threshold_backward(delta, inputs[layer + 1], 0)
            grads[:0] = product(inputs[layer].T, delta), delta.sum(0)
            delta = product(delta, weights[layer].T)
        grad = torch.cat([part.view(-1) for part in (error @ batch.dense, *grads)])
        row_grads = embed_backward(rows.view(-1, FIELDS, WIDTH), total, error, delta)
        return grad, row_grads.view(-1, WIDTH)

    def adam(self, grad: Tensor) -> None:
        self.steps += 1
        torch._fused_adam_(
            [self.params],
            [grad],
            [self.mean],
            [self.variance],
            [],
            [self.steps],
            lr=clicks.ADAM_RATE,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )
