"""Times DLRM, DCN-v2 or the ResNet of configs/ in PyTorch, and prints its rate as JSON."""

import argparse
import json
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import clicks
import torch
import torch.nn.functional as F
from clicks import BATCH, DENSE, DIM, FIELDS, WARM_UP, WIDTH, WORKERS
from torch import Tensor, nn
from torch_model import Batch, Deduplicator, Table, sum_rows


def layers(*widths: int) -> nn.Sequential:
    return nn.Sequential(
        *(x for pair in pairwise(widths) for x in (nn.Linear(*pair), nn.ReLU(True)))
    )


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        i, j = torch.tril_indices(FIELDS + 1, FIELDS + 1, -1)
        self.below = i * (FIELDS + 1) + j
        self.bottom = layers(DENSE, 512, 256, 64, DIM)
        self.top = nn.Sequential(layers(len(i) + DIM, 512, 256), nn.Linear(256, 1))

    def forward(self, vectors: Tensor, dense: Tensor) -> Tensor:
        bottom = self.bottom(dense)
        fields = torch.cat([vectors, bottom[:, None]], 1)
        pairs = (fields @ fields.mT).flatten(1).gather(1, self.below.expand(len(dense), -1))
        return self.top(torch.cat([pairs, bottom], 1))[:, 0]


class Dcn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = FIELDS * DIM + DENSE
        self.crosses = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.deep, self.top = layers(width, 400, 400), nn.Linear(width + 400, 1)

    def forward(self, vectors: Tensor, dense: Tensor) -> Tensor:
        x = first = torch.cat([vectors.flatten(1), dense], 1)
        for cross in self.crosses:
            x = torch.addcmul(x, first, cross(x))
        return self.top(torch.cat([x, self.deep(first)], 1))[:, 0]


def normed(inputs: int, filters: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


class Block(nn.Module):
    def __init__(self, inputs: int, filters: int) -> None:
        super().__init__()
        stride = filters // inputs
        self.path = nn.Sequential(
            normed(inputs, filters, 3, stride), nn.ReLU(True), normed(filters, filters)
        )
        self.skip = normed(inputs, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.path(x).add_(self.skip(x)).relu_()


def resnet_steps(compiles: bool) -> tuple[Callable[[int], None], int, int]:
    """A step, how many to take, and the rows in each. Its speed does not depend on the pixels."""
    blocks = (Block(*pair) for pair in pairwise([16, 16, 32, 64]))
    model = nn.Sequential(
        normed(1, 16),
        nn.ReLU(True),
        *blocks,
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=2e-4, fused=True)
    forward = torch.compile(model) if compiles else model
    images = torch.rand(16, 64, 28, 28, 1).permute(0, 1, 4, 2, 3)
    labels = torch.randint(10, (16, 64))

    def step(number: int) -> None:
        F.cross_entropy(forward(images[number % 16]), labels[number % 16]).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, 160, 64


def click_steps(
    model: nn.Module, folder: Path, compiles: bool
) -> tuple[Callable[[int], None], int, int]:
    """The same, with the tuned table of the DeepFM peer."""
    train, rows = clicks.load(folder, "train"), WORKERS * BATCH
    batches = [Batch.of(train[row : row + rows]) for row in range(0, len(train) - rows + 1, rows)]
    table, deduplicate = Table(train.table_rows()), Deduplicator(train.table_rows())
    optimizer = torch.optim.Adam(model.parameters(), clicks.ADAM_RATE, fused=True)
    forward = torch.compile(model) if compiles else model

    def step(number: int) -> None:
        batch = batches[number]
        ids, places = deduplicate(batch.ids)
        found = table.weights(batch.ids).requires_grad_()
        logits = forward(found.view(-1, FIELDS, WIDTH)[..., :DIM], batch.dense)
        F.binary_cross_entropy_with_logits(logits, batch.labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        table.adagrad(ids, sum_rows(found.grad, places, len(ids)))

    return step, len(batches), rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=["dlrm", "dcn_v2", "resnet"])
    parser.add_argument("folder", type=clicks.training_folder, help="the arrays of clicks.py")
    parser.add_argument("--compile", action="store_true", help="with torch.compile")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    if args.preset == "resnet":
        step, count, rows = resnet_steps(args.compile)
    else:
        model = Dlrm() if args.preset == "dlrm" else Dcn()
        step, count, rows = click_steps(model, args.folder, args.compile)
    for number in range(count):
        if number == WARM_UP:
            start = time.perf_counter()
        step(number)
    rate = rows * (count - WARM_UP) / (time.perf_counter() - start)
    print(json.dumps({"version": torch.__version__.partition("+")[0], "examples_per_second": rate}))


if __name__ == "__main__":
    main()
