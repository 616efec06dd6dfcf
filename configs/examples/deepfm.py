"""DeepFM in PyTorch on made-up clicks, with all its parameters on pservers.

It runs alone, or as the workers of `ms-sched launch --workers 2 --servers 2 -- python deepfm.py`.
"""

import torch
from torch import Tensor, nn

import flotilla.torch

FIELDS, DIM = 8, 16


class DeepFM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        adagrad = {"type": "adagrad", "learning_rate": 0.05}
        self.vectors = flotilla.torch.Embedding("vectors", DIM, adagrad)
        self.linear = flotilla.torch.EmbeddingBag("linear", 1, adagrad, mode="sum")
        self.deep = nn.Sequential(nn.Linear(FIELDS * DIM, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, ids: Tensor) -> Tensor:
        vectors = self.vectors(ids)
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).sum(1) / 2
        return pairs + (self.linear(ids) + self.deep(vectors.flatten(1)))[:, 0]


flotilla.set_ps_context(enable_ps=True)
with flotilla.Client() as client:
    model = flotilla.torch.Shared(DeepFM(), {"type": "adam", "learning_rate": 0.001})
    for step in range(client.step, 200):
        torch.manual_seed(step * client.workers + client.rank)
        ids = torch.randint(100, (256, FIELDS)) + (torch.arange(FIELDS) << 32)
        clicks = ((ids % 2).sum(1) - FIELDS / 2).sigmoid().bernoulli()
        loss = nn.functional.binary_cross_entropy_with_logits(model(ids), clicks)
        loss.backward()
        if step % 50 == 49 and client.rank == 0:
            print(f"step {step + 1}: loss {loss.item():.4f}")
