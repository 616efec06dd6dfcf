"""NumPy arrays and PyTorch tensors, as the core takes them."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

NO_IDS: NDArray[np.uint64] = np.zeros(0, np.uint64)


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(value: Any) -> NDArray[Any]:
    if not is_tensor(value):
        return np.asarray(value)
    value = value.detach().cpu()
    return np.asarray((value.float() if value.is_floating_point() else value).numpy())


def as_ids(value: Any, name: str) -> NDArray[np.uint64]:
    """A negative id is its two's complement."""
    ids = as_array(value)
    if ids.dtype.kind not in "iu" and ids.size > 0:
        raise TypeError(f"the ids of {name!r} are {ids.dtype}; give integers of up to 64 bits")
    if ids.dtype == np.int64:
        ids = ids.view(np.uint64)
    return ids.astype(np.uint64, order="C", copy=False)


def as_floats(value: Any, shape: tuple[int, ...], what: str) -> NDArray[np.float32]:
    values = as_array(value)
    if values.dtype.kind != "f":
        raise TypeError(f"{what} is {values.dtype}; give floats")
    if values.shape != shape:
        raise ValueError(f"{what} has the shape {values.shape}, and needs {shape}")
    return values.astype(np.float32, order="C", copy=False)


def like(values: NDArray[np.float32], example: Any) -> Any:
    """A tensor on the example's device, if that is one."""
    if not is_tensor(example):
        return values
    return sys.modules["torch"].from_numpy(values).to(example.device)
