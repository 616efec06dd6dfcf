"""One worker of DeepFM in PyTorch on flotilla.torch, with autograd. Rank 0 prints JSON."""

import itertools
import json
import time
from typing import Any

import clicks
import torch
import torch.nn.functional as F
from clicks import BATCH, DENSE, DIM, FIELDS, INPUTS, PADDING, WARM_UP, WIDTH
from torch import Tensor, nn
from torch_model import Batch, product

import flotilla.torch


class Layer(torch.autograd.Function):
    """A dense layer with its ReLU, on the products that the PyTorch peer has."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y = product(x, weight.T, bias)
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight, y = ctx.saved_tensors
        delta = torch.ops.aten.threshold_backward(gradients[0], y, 0)
        return product(delta, weight), product(delta.T, x), delta.sum(0)


class DeepFM(nn.Module):
    def __init__(self, hidden: list[int], uses_onednn: bool) -> None:
        super().__init__()
        adagrad = {"type": "adagrad", "learning_rate": clicks.ADAGRAD_RATE}
        self.rows = flotilla.torch.Embedding("rows", WIDTH, adagrad)  # As the peer's table.
        self.layers = nn.ModuleList(
            nn.Linear(*each) for each in itertools.pairwise([INPUTS, *hidden])
        )
        self.wide, self.top = nn.Linear(DENSE, 1, bias=False), nn.Linear(hidden[-1], 1)
        self.uses_onednn = uses_onednn

    def forward(self, batch: Batch) -> Tensor:
        vectors, linear = self.rows(batch.ids.view(-1, FIELDS)).split([DIM, 1], 2)
        flat = vectors.flatten(1)
        total = flat.view(-1, FIELDS, DIM).sum(1)
        pairs = (total * total).sum(1) - (flat * flat).sum(1)
        x = torch.cat([flat, F.pad(batch.dense, (0, PADDING))], 1)
        for layer in self.layers:
            x = Layer.apply(x, layer.weight, layer.bias) if self.uses_onednn else layer(x).relu_()
        return 0.5 * pairs + (linear.sum(1) + self.wide(batch.dense) + self.top(x))[:, 0]


def main() -> None:
    parser = clicks.peer_parser(__doc__)
    parser.add_argument("--gemm", choices=["stock", "onednn"], default="onednn")
    args = parser.parse_args()
    flotilla.set_ps_context(enable_ps=True)
    client = flotilla.Client()
    adam = {"type": "adam", "learning_rate": clicks.ADAM_RATE}
    network = DeepFM(args.hidden, args.gemm == "onednn")
    model = flotilla.torch.Shared(network, adam)
    mine = clicks.load(args.folder, "train").share(client.rank, client.workers)
    batches = [Batch.of(mine[row : row + BATCH]) for row in range(0, len(mine), BATCH)]

    def train(some: list[Batch]) -> float:
        for batch, following in itertools.zip_longest(some, some[1:]):
            loss = F.binary_cross_entropy_with_logits(model(batch), batch.labels)
            if following:
                flotilla.torch.prefetch({model: None, network.rows: following.ids})
            loss.backward()
        client.barrier()
        return time.perf_counter()

    start = train(batches[:WARM_UP])
    seconds = train(batches[WARM_UP:]) - start
    if client.rank == 0:
        test = clicks.load(args.folder, "test")
        with torch.no_grad():
            auc = clicks.auc(test.labels, model.eval()(Batch.of(test)).numpy())
        examples = client.workers * BATCH * len(batches[WARM_UP:])
        version = torch.__version__.partition("+")[0]
        print(json.dumps(clicks.report(version, examples, seconds, auc)), flush=True)


if __name__ == "__main__":
    main()
