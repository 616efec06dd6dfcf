"""Flotilla's parameter servers under your own loop, and scoring with its models."""

import importlib
from typing import Any

from ._core import Error, InputError, Rewound
from ._core import version as __version__
from .client import Client, Dense, Table, default_client, ps_rank_id
from .context import (
    get_ps_context,
    is_role_pserver,
    is_role_sched,
    is_role_worker,
    reset_ps_context,
    set_ps_context,
)
from .model import Model, load

__all__ = [
    "Client",
    "Dense",
    "Error",
    "InputError",
    "Model",
    "Rewound",
    "Table",
    "__version__",
    "default_client",
    "get_ps_context",
    "is_role_pserver",
    "is_role_sched",
    "is_role_worker",
    "load",
    "ps_rank_id",
    "reset_ps_context",
    "set_ps_context",
]


def __getattr__(name: str) -> Any:
    """PyTorch is imported only by those who use flotilla.torch."""
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
