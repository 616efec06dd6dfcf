"""Each preset in PyTorch, written from its paper, over Flotilla's parameters by name."""

from typing import Any

import torch
import torch.nn.functional as F
import xxhash
from cases import DENSE, LABELS, SPARSE, Case
from torch import Tensor

COUNTS = "output.item"


def is_statistic(name: str) -> bool:
    return "running_" in name or name == COUNTS


class Network:
    """The loss of one batch. It changes the statistics in `w`."""

    def __init__(
        self, case: Case, w: dict[str, Tensor], rows: list[dict[str, str]], ids: dict[str, Any]
    ) -> None:
        self.case, self.w, self.rows, self.ids = case, w, rows, ids

    def numbers(self, *columns: str) -> Tensor:
        return torch.tensor(
            [[float(x) for c in columns for x in (row[c] or "0").split()] for row in self.rows]
        )

    def dense(self, *columns: str) -> Tensor:
        raw = self.numbers(*columns or DENSE)
        return raw.sign() * raw.abs().log1p()

    def places(self, table: str, cells: list[str]) -> Tensor:
        known = self.ids[table].tolist()
        return torch.tensor(
            [known.index(xxhash.xxh3_64_intdigest(c.encode())) if c else -1 for c in cells]
        )

    def vectors(self, layer: str, table: str, cells: list[str]) -> Tensor:
        return F.pad(self.w[f"{layer}.{table}"], (0, 0, 0, 1))[self.places(table, cells)]

    def look_up(self, layer: str, columns: list[str] = SPARSE) -> Tensor:
        return torch.stack(
            [self.vectors(layer, c, [row[c] for row in self.rows]) for c in columns], 1
        )

    def features(self) -> Tensor:
        return torch.cat([self.look_up("embedding").flatten(1), self.dense()], 1)

    def linear(self, layer: str, x: Tensor, prefix: str = "") -> Tensor:
        return F.linear(x, self.w[f"{layer}.{prefix}weight"], self.w.get(f"{layer}.{prefix}bias"))

    def stack(self, name: str, x: Tensor, count: int = 2) -> Tensor:
        for number in range(1, count + 1):
            x = self.linear(f"{name}{number}", x).relu()
        return x

    def batch_norm(self, layer: str, x: Tensor, affine: bool = True, eps: float = 1e-5) -> Tensor:
        names = ["running_mean", "running_var", *["weight", "bias"] * affine]
        return F.batch_norm(
            x, *(self.w[f"{layer}.{name}"] for name in names), training=True, eps=eps
        )

    def convolve(self, layer: str, x: Tensor, **options: int) -> Tensor:
        weight = self.w[f"{layer}.weight"].permute(0, 3, 1, 2)
        return F.conv2d(
            x, weight, self.w.get(f"{layer}.bias"), **{"padding": weight.shape[2] // 2} | options
        )

    def normed(self, name: str, x: Tensor, **options: int) -> Tensor:
        return self.batch_norm(name, self.convolve(f"{name}_conv", x, **options))

    def image(self) -> Tensor:
        return self.dense("picture").view(-1, 6, 5, 2).permute(0, 3, 1, 2)

    def loss(self) -> Tensor:
        output = getattr(self, self.case.preset, self.sum_of_terms)()
        if output.dim() == 0:
            return output
        labels = self.numbers(LABELS[self.case.loss])
        if self.case.loss == "multiclass":
            return F.cross_entropy(output, labels[:, 0].long())
        loss = F.binary_cross_entropy_with_logits if self.case.loss == "binary" else F.mse_loss
        return loss(output, labels)

    def sum_of_terms(self) -> Tensor:
        preset, output = self.case.preset, torch.zeros(1)
        if preset != "dnn":
            output = (
                output + self.look_up("linear").sum(1) + self.linear("dense_linear", self.dense())
            )
        if preset in ("fm", "deepfm"):
            vectors = self.look_up("embedding")
            pairs = (vectors.sum(1).square() - vectors.square().sum(1)) / 2
            many = self.case.loss == "multiclass"
            output = output + (self.linear("fm_classes", pairs) if many else pairs.sum(1, True))
        if preset not in ("lr", "fm"):
            output = output + self.linear("deep", self.stack("hidden", self.features()))
        return output

    def dcn_v2(self) -> Tensor:
        x = first = self.features()
        for layer in "cross1", "cross2":
            x = first * self.linear(layer, x) + x
        return self.linear("output", torch.cat([x, self.stack("hidden", first)], 1))

    def dlrm(self) -> Tensor:
        bottom = self.stack("bottom", self.dense())
        fields = torch.cat([self.look_up("embedding"), bottom[:, None]], 1)
        i, j = torch.tril_indices(4, 4, -1)
        return self.linear(
            "output", self.stack("hidden", torch.cat([(fields @ fields.mT)[:, i, j], bottom], 1))
        )

    def din(self) -> Tensor:
        cells = [([""] * 4 + row["seen"].split())[-4:] for row in self.rows]
        history = torch.stack([self.vectors("embedding", "item", own) for own in cells])
        is_there = torch.tensor([[bool(cell) for cell in own] for own in cells])
        item = self.look_up("embedding", ["item"])
        pairs = torch.cat([item.expand_as(history), history, item - history, item * history], 2)
        hidden = self.linear("interest1", pairs, "score1_")
        hidden = F.prelu(hidden.mT, self.w["interest1.score1_alpha"]).mT
        scores = self.linear("interest1", hidden, "score_")[..., 0].masked_fill(~is_there, -1e9)
        interest = (scores.softmax(1)[..., None] * history).sum(1)
        x = torch.cat(
            [self.look_up("embedding").flatten(1), interest, item[:, 0] * interest, self.dense()], 1
        )
        for layer in "hidden1", "hidden2":
            x = self.linear(layer, x)
            p = self.batch_norm(layer, x, affine=False, eps=1e-8).sigmoid()
            x = p * x + (1 - p) * self.w[f"{layer}.alpha"] * x
        return self.linear("output", x)

    def mmoe(self) -> Tensor:
        x = self.features()
        experts = torch.stack([self.stack(f"expert{number}_", x) for number in (1, 2, 3)], 1)
        click, amount = (
            self.linear(
                f"output{task}",
                self.stack(
                    f"tower{task}_",
                    (self.linear(f"gate{task}", x).softmax(1)[..., None] * experts).sum(1),
                    1,
                ),
            )
            for task in (1, 2)
        )
        return F.binary_cross_entropy_with_logits(click, self.numbers("click")) + 0.5 * F.mse_loss(
            amount, self.numbers("amount")
        )

    def two_tower(self) -> Tensor:
        def tower(side: str, *parts: Tensor) -> Tensor:
            hidden = self.stack(f"{side}_hidden", torch.cat([part.flatten(1) for part in parts], 1))
            x = self.linear(f"{side}_output", hidden)
            return x / (x.square().sum(1, True) + 1e-12).sqrt()

        query = tower("query", self.look_up("query_embedding", ["user"]), self.dense())
        item = tower("item", self.look_up("item_embedding", ["item", "city"]))
        places = self.places("item", [row["item"] for row in self.rows])
        logits = query @ item.T / 0.5 - self.look_up("output", ["item"])[:, 0, 0].log1p()
        is_repeat = (
            (places == places[:, None]) & (places >= 0) & ~torch.eye(len(places), dtype=torch.bool)
        )
        self.w[COUNTS] += torch.bincount(places[places >= 0], minlength=len(self.w[COUNTS]))[
            :, None
        ]
        losses = F.cross_entropy(
            logits.masked_fill(is_repeat, -1e9), torch.arange(len(places)), reduction="none"
        )
        return (losses * self.numbers("click")[:, 0]).mean()

    def resnet(self) -> Tensor:
        x = self.normed("stem", self.image()).relu()
        for name, stride in ("block1_1", 1), ("block2_1", 2):
            y = self.normed(f"{name}b", self.normed(f"{name}a", x, stride=stride).relu())
            x = (y + (self.normed(f"{name}_skip", x, stride=2) if stride > 1 else x)).relu()
        return self.linear("output", x.mean((2, 3)))

    def mobilenet(self) -> Tensor:
        x = self.normed("stem", self.image()).relu()
        for name, stride in ("block1_1", 1), ("block2_1", 2):
            x = self.normed(name, self.normed(f"{name}a", x, stride=stride, groups=4).relu()).relu()
        return self.linear("output", x.mean((2, 3)))

    def layers(self) -> Tensor:
        x = F.max_pool2d(self.convolve("conv", self.image(), groups=2), 3, 2, 1)
        x = F.avg_pool2d(x, 2, padding=1, count_include_pad=False).flatten(2).mT
        x = torch.cat([self.look_up("vectors"), x], 1)
        x = F.layer_norm(x, [4], self.w["normed.weight"], self.w["normed.bias"])
        attended = F.scaled_dot_product_attention(x[:, :1], x, x)
        square = x.mT @ x
        x = 3 * self.linear("once", self.linear("once", square)) + 0.5
        curves = F.gelu(x, approximate="tanh") + F.prelu(x.mT, self.w["prelu.alpha"]).mT
        for curve in F.relu6, F.leaky_relu, F.elu, F.silu, F.softplus, F.tanh, F.sigmoid:
            curves = curves + curve(x)
        return self.linear("output", torch.cat([curves - square, attended], 1).flatten(1))
