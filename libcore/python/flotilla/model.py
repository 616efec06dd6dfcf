"""Scoring frames with a saved model."""

import datetime
import decimal
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core

_ROWS_AT_ONCE = 8192
_LISTS = (list, tuple, np.ndarray)
_UTC = datetime.timezone.utc


def _plain(item: Any, name: str) -> Any:
    """One value as the core takes it."""
    if type(item) in (str, int, float, bytes):
        return item
    if item is None or type(item).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(item, bool | np.bool_):
        return "true" if item else "false"
    if isinstance(item, np.float32 | np.float16):
        return (float(item),)
    if isinstance(item, np.datetime64):
        return _plain(item.astype(item.dtype if item.dtype == "M8[D]" else "M8[us]").item(), name)
    if isinstance(item, np.number | np.character):
        return _plain(item.item(), name)
    if isinstance(item, datetime.datetime):
        return (item if item.tzinfo else item.replace(tzinfo=_UTC)).timestamp(), False
    if isinstance(item, datetime.date):
        return datetime.datetime(item.year, item.month, item.day, tzinfo=_UTC).timestamp(), True
    if isinstance(item, decimal.Decimal):
        return str(item)
    raise TypeError(
        f"the column {name!r} holds a {type(item).__name__}; give text, numbers, times or lists"
    )


def _flatten(item: Any, name: str, into: list[Any]) -> None:
    if not isinstance(item, _LISTS):
        return into.append(_plain(item, name))
    for each in item:
        _flatten(each, name, into)


def _items_of(column: Any) -> Any:
    """An array, or a list. Integers with gaps do not become floats, which would round them."""
    if hasattr(column, "to_pylist"):
        is_number = str(column.type).startswith(("int", "uint", "float", "double"))
        if is_number and (column.null_count == 0 or not str(column.type).count("int")):
            return np.asarray(column)
        return column.to_pylist()
    if hasattr(column, "iloc"):
        return column.to_numpy(None if isinstance(column.dtype, np.dtype) else object)
    return column


def _column_of(name: str, column: Any) -> tuple[str, Any, list[int]]:
    items = _items_of(column)
    if isinstance(items, np.ndarray) and items.dtype.kind in "iuf":
        floats = np.float32 if items.itemsize <= 4 else np.float64
        kind = {"i": np.int64, "u": np.uint64, "f": floats}[items.dtype.kind]
        width = items[:1].size
        ends = list(range(width, items.size + 1, width)) if width > 1 else []
        return name, np.ascontiguousarray(items, kind), ends
    if not any(isinstance(item, _LISTS) for item in items):
        return name, [_plain(item, name) for item in items], []
    values: list[Any] = []
    ends = []
    for item in items:
        _flatten(item, name, values)
        ends.append(len(values))
    return name, values, ends


class Model:
    """A saved model, with its tables mapped from disk. Threads may share it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._core = _core.Model(os.fspath(folder))
        self.columns = self._core.columns()
        self.version = self._core.version()

    def predict(self, frame: Any) -> NDArray[np.float32]:
        """What `worker predict` prints: a score for each row, or a row of them.

        The frame is pandas's, Arrow's, or a dict of columns, in which a lone value is for all rows.
        """
        columns = self._find_columns(frame)
        rows = max((len(each) for _, each in columns if len(each) != 1), default=1)
        for name, each in columns:
            if len(each) not in (1, rows):
                raise ValueError(f"the column {name!r} has {len(each)} rows, and another {rows}")
        scores = bytearray()
        for first in range(0, max(rows, 1), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            parts = [(n, c if len(c) == 1 else getattr(c, "iloc", c)[part]) for n, c in columns]
            try:
                scores += self._core.predict([_column_of(*each) for each in parts])
            except _core.InputError as error:
                if first == 0:
                    raise
                raise _core.InputError(f"counting from row {first}, {error}") from None
        width = self._core.scores_per_row()
        return np.frombuffer(scores, np.float32).reshape((-1, width) if width > 1 else -1)

    def _find_columns(self, frame: Any) -> list[tuple[str, Any]]:
        if hasattr(frame, "column_names"):
            every = list(zip(frame.column_names, frame.columns, strict=True))
        elif isinstance(frame, Mapping) or (hasattr(frame, "columns") and hasattr(frame, "items")):
            every = list(frame.items())
        else:
            kind = type(frame).__name__
            raise TypeError(f"a {kind} is no frame; give a DataFrame, an Arrow table or a dict")
        if any(isinstance(each, Mapping) for _, each in every):
            raise TypeError("a column is a dict; give lists, as to_dict('list') makes them")
        wanted = {name.lower() for name in self.columns}
        return [
            (str(name), [c] if isinstance(c, str | bytes) or not hasattr(c, "__len__") else c)
            for name, c in every
            if str(name).strip().lower() in wanted
        ]


def load(folder: str | os.PathLike[str]) -> Model:
    """A model's folder, a run's, or a published base or delta."""
    return Model(folder)
