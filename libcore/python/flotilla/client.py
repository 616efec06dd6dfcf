"""Tables and dense parameters on pservers, for a program that owns its loop."""

import atexit
import json
import operator
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import NO_IDS, as_array, as_floats, as_ids, like
from .context import get_ps_context, is_role_worker

Folder = str | os.PathLike[str]
Rule = str | Mapping[str, Any] | None  # A type, or the keys that a job file would have.
Pairs = Mapping[Any, Any] | Iterable[tuple[Any, Any]]

_open_clients: list["Client"] = []


@dataclass(frozen=True, eq=False)
class Table:
    """A row of `dim` floats for each 64-bit id. It grows as ids arrive."""

    name: str
    dim: int
    client: "Client" = field(repr=False)
    number: int = field(repr=False)

    def pull(self, ids: Any, create: bool = True) -> Any:
        """The rows, with one more axis than the ids have. Tensors give a tensor."""
        return self.client.pull({self: ids}, create)[self]

    def push(self, ids: Any, gradient: Any) -> None:
        """A step with this gradient alone."""
        self.client.push({self: (ids, gradient)})


@dataclass(frozen=True, eq=False)
class Dense:
    name: str
    shape: tuple[int, ...]
    client: "Client" = field(repr=False)
    number: int = field(repr=False)

    def pull(self) -> Any:
        return self.client.pull({self: None})[self]

    def push(self, gradient: Any) -> None:
        """A step with this gradient alone."""
        self.client.push({self: gradient})


def pairs_of(given: Pairs) -> Iterable[tuple[Any, Any]]:
    return given.items() if isinstance(given, Mapping) else given


def _json_of(value: Any) -> str:
    def plain(other: Any) -> Any:
        return os.fspath(other) if isinstance(other, os.PathLike) else np.asarray(other).item()

    return "" if value is None else json.dumps(value, default=plain, ensure_ascii=False)


def _rules_of(*rules: Rule) -> list[str]:
    for each in rules:
        if not isinstance(each, str | Mapping | None):
            raise TypeError(f"{each!r} is no rule; give a type's name, such as 'adam', or a dict")
    return [_json_of({"type": each} if isinstance(each, str) else each) for each in rules]


def _sizes_of(shape: int | Iterable[int], name: str) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if any(size < 1 for size in sizes):
        raise ValueError(f"{name!r} has the shape {sizes}; every size must be 1 or more")
    return sizes


class Client:
    """One worker of a job.

    After `set_ps_context(enable_ps=True)` it joins the cluster that the MS_* variables describe.
    Otherwise its parameters live in this process. `job`, `settings` and `output` are a daemon's
    JOB..., --set and --output; in a cluster the job is the scheduler's, and they can be left out.

    Every wait releases the GIL and heeds Ctrl-C. The end of a `with` block, or of the program,
    calls `close`, or after an exception or a failing exit `abandon`.
    """

    def __init__(
        self, *job: Folder, settings: Mapping[str, Any] | None = None, output: Folder = ""
    ) -> None:
        is_enabled = get_ps_context("enable_ps")
        if not is_enabled and _core.variable("MS_ROLE"):
            warnings.warn(
                "MS_ROLE is set, but this client stays in its own process; "
                "to join the cluster, call flotilla.set_ps_context(enable_ps=True) first",
                stacklevel=2,
            )
        self._is_worker: bool = is_role_worker()
        if self._is_worker and any(c._is_worker and c._pid == os.getpid() for c in _open_clients):
            raise _core.Error("this process is a worker already; use flotilla.default_client()")
        assignments = [f"{key}={_json_of(v) or 'null'}" for key, v in (settings or {}).items()]
        files = [os.fspath(each) for each in job]
        self._core = _core.Client(is_enabled, files, assignments, os.fspath(output))
        self._pid: int = os.getpid()
        _open_clients.append(self)

    @property
    def rank(self) -> int:
        return self._core.rank()

    @property
    def workers(self) -> int:
        return self._core.workers()

    @property
    def step(self) -> int:
        """How many steps this worker has pushed, in this run and those that it resumes."""
        return self._core.step()

    def table(self, name: str, dim: int, optimizer: Rule = None, initializer: Rule = None) -> Table:
        """All workers declare the same, in the same order, before they pull or push."""
        (dim,) = _sizes_of(operator.index(dim), name)
        number = self._core.table(name, dim, *_rules_of(optimizer, initializer))
        return Table(name, dim, self, number)

    def dense(
        self,
        name: str,
        shape: int | Sequence[int] | None = None,
        optimizer: Rule = None,
        initializer: Rule = None,
        values: Any = None,
    ) -> Dense:
        """It starts from rank 0's `values`, from the initializer, or else from zeros."""
        if shape is None and values is None:
            raise TypeError(f"give {name!r} a shape, or its first values")
        sizes = _sizes_of(as_array(values).shape if shape is None else shape, name)
        first = np.zeros(0, np.float32)
        if values is not None:
            first = as_floats(values, sizes, f"the first value of {name!r}")
        rule, start = _rules_of(optimizer, initializer)
        return Dense(name, sizes, self, self._core.dense(name, list(sizes), rule, start, first))

    def pull(
        self, wanted: Mapping[Any, Any], create: bool = True, prefetched: bool = False
    ) -> dict[Any, Any]:
        """The values of {table: ids, dense: None}, in one round trip.

        Without `create`, unknown ids give zeros and get no row. With `prefetched`, whatever the
        last `prefetch` asked for is what that found, once.
        """
        reads = []
        for parameter, given in wanted.items():
            ids = self._ids_of(parameter, given)
            shape = (*ids.shape, parameter.dim) if isinstance(parameter, Table) else parameter.shape
            reads.append((parameter.number, ids, np.empty(shape, np.float32)))
        self._core.pull(reads, create, prefetched)
        pairs = zip(wanted.items(), reads, strict=True)
        return {parameter: like(read[2], given) for (parameter, given), read in pairs}

    def prefetch(self, wanted: Pairs, create: bool = True) -> None:
        """Starts a pull in the background, in place of the prefetch before.

        Its values are dropped by a second push, and by a barrier, a save or a load.
        """
        wants = [(self._ids_of(*pair), pair[0].number) for pair in pairs_of(wanted)]
        self._core.prefetch([(number, ids) for ids, number in wants], create)

    def push(self, gradients: Pairs) -> None:
        """One step, with {table: (ids, gradient), dense: gradient} or a list of such pairs.

        Repeats add up. A synchronous job applies the mean over the workers.
        """
        entries = []
        for parameter, given in pairs_of(gradients):
            self._check(parameter)
            what = f"the gradient of {parameter.name!r}"
            if isinstance(parameter, Dense):
                entries.append((parameter.number, NO_IDS, as_floats(given, parameter.shape, what)))
                continue
            if not isinstance(given, tuple) or len(given) != 2:
                raise TypeError(f"{parameter.name!r} is a table; give it a tuple (ids, gradient)")
            ids = as_ids(given[0], parameter.name)
            values = as_floats(given[1], (*ids.shape, parameter.dim), what)
            entries.append((parameter.number, ids, values))
        self._core.push(entries)

    def barrier(self) -> None:
        """Returns once every worker has called it, and all their pushes have been applied."""
        self._core.barrier()

    def save(self, folder: Folder = "") -> None:
        """All workers call it. It takes a checkpoint, and copies that to any folder."""
        self._core.save(os.fspath(folder))

    def load(self, folder: Folder) -> None:
        """All workers call it. It replaces all weights and optimizer state."""
        self._core.load(os.fspath(folder))

    def close(self) -> None:
        """This worker has no more steps. Returns once all have ended and the model is saved."""
        self._core.close()
        self.abandon()

    def abandon(self) -> None:
        """Leaves at once, so that the job can be resumed."""
        self._core.abandon()
        if self in _open_clients:
            _open_clients.remove(self)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        is_clean = error is None or (isinstance(error, SystemExit) and not error.code)
        try:
            if is_clean and self._pid == os.getpid():
                self.close()
        finally:
            self.abandon()

    def __reduce__(self) -> Any:
        raise TypeError("a client cannot be copied or pickled; use save(), and state_dict()")

    def _check(self, parameter: object) -> None:
        if not isinstance(parameter, Table | Dense) or parameter.client is not self:
            raise TypeError(f"{parameter!r} is not a table or a dense parameter of this client")

    def _ids_of(self, parameter: Table | Dense, given: Any) -> NDArray[np.uint64]:
        self._check(parameter)
        if isinstance(parameter, Table):
            return as_ids(given, parameter.name)
        if given is not None:
            raise TypeError(f"{parameter.name!r} is dense, and takes None in place of ids")
        return NO_IDS


def default_client() -> Client:
    """The newest client that is open. If there is none, it makes one."""
    return _open_clients[-1] if _open_clients else Client()


def ps_rank_id() -> int:
    """This node's rank: MS_NODE_ID or RANK, or else what the scheduler gives it."""
    if not get_ps_context("enable_ps"):
        raise _core.Error("there is no rank before set_ps_context(enable_ps=True)")
    given = _core.variable("MS_NODE_ID") or _core.variable("RANK") or ""
    if given.isdecimal():
        return int(given)
    return default_client().rank if is_role_worker() else 0


@atexit.register
def _end_clients() -> None:
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for client in list(_open_clients):
        if error is None and client._pid == os.getpid():
            client._core.end_at_exit()
        else:
            client.abandon()
