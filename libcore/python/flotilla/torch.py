"""PyTorch modules whose parameters live on pservers. Each backward() is one step for them all."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ._core import Error
from .client import Client, Dense, Pairs, Rule, Table, default_client, pairs_of

__all__ = ["Embedding", "EmbeddingBag", "Shared", "accumulate", "prefetch"]


class _Pass:
    """The gradients of one backward pass. Only the engine holds it, so a failure drops them."""

    def __init__(self) -> None:
        self.gradients: list[tuple[Table | Dense, Any]] = []

    def end(self) -> None:
        if _step.holds == 0 and torch._C._current_autograd_node() is not None:
            raise Error(
                "a backward pass within another would be a step of its own; give checkpoint() "
                "use_reentrant=False, or call backward() within flotilla.torch.accumulate()"
            )
        with _step.lock:
            _step.gradients += self.gradients
        _step.push()


class _Step:
    """The gradients of the backward passes since the last push."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.passes: WeakValueDictionary[int, _Pass] = WeakValueDictionary()
        self.gradients: list[tuple[Table | Dense, Any]] = []
        self.holds = 0

    def add(self, parameter: Table | Dense, gradient: Any) -> None:
        number = torch._C._current_graph_task_id()
        with self.lock:
            if (own := self.passes.get(number)) is None:
                own = self.passes[number] = _Pass()
                # As DDP does, it has the engine call back once the whole pass is over.
                engine: Any = torch.autograd.Variable._execution_engine
                engine.queue_callback(own.end)
            own.gradients.append((parameter, gradient))

    def push(self) -> None:
        with self.lock:
            if self.holds > 0:
                return
            gradients, self.gradients = self.gradients, []
        for client in dict.fromkeys(parameter.client for parameter, _ in gradients):
            client.push([pair for pair in gradients if pair[0].client is client])


_step = _Step()


@contextlib.contextmanager
def accumulate() -> Iterator[None]:
    """Makes all backward passes within it one step, at its end. An exception drops that."""
    _step.holds += 1
    try:
        yield
    except BaseException:
        _step.gradients = []
        raise
    finally:
        _step.holds -= 1
    _step.push()


class _Lookup(torch.autograd.Function):
    """The anchor is there only so that autograd takes the rows to need a gradient."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, table: Table, ids: Tensor, trains: bool) -> Any:
        ctx.table, ctx.ids = table, ids.clone()
        return table.client.pull({table: ids}, create=trains, prefetched=trains)[table]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, ...]:
        _step.add(ctx.table, (ctx.ids, gradients[0].clone() if _step.holds else gradients[0]))
        return None, None, None, None


class _Rows(torch.nn.Module):
    def __init__(
        self,
        name: str,
        embedding_dim: int,
        optimizer: Rule = None,
        initializer: Rule = None,
        padding_idx: int | None = None,
        client: Client | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(name, str):
            raise TypeError("a table has a name, and no size: Embedding('item', 16)")
        self.table = (client or default_client()).table(name, embedding_dim, optimizer, initializer)
        self.embedding_dim, self.padding_idx = embedding_dim, padding_idx
        self._anchor = torch.zeros((), requires_grad=True)

    def _unpadded(self, ids: Tensor) -> Tensor:
        if not isinstance(ids, Tensor):
            raise TypeError(f"the ids of {self.table.name!r} must be a tensor of integers")
        return ids if self.padding_idx is None else ids[ids != self.padding_idx]

    def _look_up(self, ids: Tensor) -> Tensor:
        rows: Tensor = _Lookup.apply(self._anchor, self.table, self._unpadded(ids), self.training)
        if self.padding_idx is None:
            return rows
        padded = rows.new_zeros(*ids.shape, self.embedding_dim)
        return padded.index_put((ids != self.padding_idx,), rows)

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}"


class Embedding(_Rows):
    """torch.nn.Embedding for any 64-bit ids. After eval(), unknown ones give zeros."""

    def forward(self, input: Tensor) -> Tensor:
        return self._look_up(input)


class EmbeddingBag(_Rows):
    """The same for torch.nn.EmbeddingBag."""

    def __init__(
        self,
        name: str,
        embedding_dim: int,
        optimizer: Rule = None,
        initializer: Rule = None,
        padding_idx: int | None = None,
        client: Client | None = None,
        mode: str = "mean",
        include_last_offset: bool = False,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode is {mode!r}; choose from sum, mean and max")
        super().__init__(name, embedding_dim, optimizer, initializer, padding_idx, client)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        rows = self._look_up(input).view(-1, self.embedding_dim)
        places = torch.arange(len(rows), device=rows.device).view(input.shape)
        padding = None
        if self.padding_idx is not None:
            padding = len(rows)
            places = places.masked_fill(input == self.padding_idx, padding)
            rows = torch.cat([rows, rows.new_zeros(1, self.embedding_dim)])
        return torch.nn.functional.embedding_bag(
            places,
            rows,
            None if offsets is None else offsets.long(),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )


class Shared(torch.nn.Module):
    """A module whose parameters live on pservers too, in place of DDP and a torch optimizer.

    They start from those of rank 0, and are pulled before a forward pass if a step has been taken.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        optimizer: Rule = None,
        prefix: str = "",
        client: Client | None = None,
    ) -> None:
        super().__init__()
        self.module, self.client = module, client or default_client()
        self._step: int | None = None
        self._may_lag = False
        self._weights: dict[Dense, Tensor] = {}
        for name, weight in module.named_parameters():
            if weight.requires_grad:
                self._share(self.client.dense(prefix + name, None, optimizer, None, weight), weight)

    def _share(self, dense: Dense, weight: Tensor) -> None:
        def hand_over(own: Tensor) -> None:
            _step.add(dense, own.grad)
            own.grad = None

        self._weights[dense] = weight
        weight.register_post_accumulate_grad_hook(hand_over)

    def pull(self) -> None:
        """Brings the module's own tensors up to date, as before state_dict()."""
        self._pull(prefetched=False)

    def _pull(self, prefetched: bool) -> None:
        step = self.client.step
        pulled = self.client.pull(dict.fromkeys(self._weights), prefetched=prefetched)
        with torch.no_grad():
            for dense, values in pulled.items():
                self._weights[dense].copy_(torch.from_numpy(values))
        self._step, self._may_lag = step, prefetched

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        wants_newest = not self.training and (self._may_lag or not torch.is_grad_enabled())
        if wants_newest or self._step != self.client.step:
            self._pull(prefetched=self.training)
        return self.module(*arguments, **keywords)


def prefetch(wanted: Pairs) -> None:
    """Starts the pulls of the next training pass, {embedding: ids, shared: None}, in one call.

    Call it between a forward pass and its backward(). That next pass then lacks this one's step.
    A module in eval() is passed over.
    """
    wants: dict[Client, list[tuple[Table | Dense, Any]]] = {}
    for module, ids in pairs_of(wanted):
        if not isinstance(module, _Rows | Shared):
            raise TypeError(f"a {type(module).__name__} is no Embedding, EmbeddingBag or Shared")
        if not module.training:
            continue
        if isinstance(module, Shared):
            wants.setdefault(module.client, []).extend((dense, ids) for dense in module._weights)
        else:
            wants.setdefault(module.table.client, []).append((module.table, module._unpadded(ids)))
    for client, own in wants.items():
        client.prefetch(own)
