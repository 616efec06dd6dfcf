"""MindSpore's switch for parameter servers. The MS_* variables count only while it is on."""

from typing import Any

from . import _core

_ROLES = {
    "ms_worker": "MS_WORKER",
    "worker": "MS_WORKER",
    "ms_pserver": "MS_PSERVER",
    "ms_server": "MS_PSERVER",
    "server": "MS_PSERVER",
    "ms_sched": "MS_SCHED",
    "scheduler": "MS_SCHED",
}
# The keys that can only be read: the variable of each, and its type.
_VARIABLES: dict[str, tuple[str, type]] = {
    "ms_role": ("MS_ROLE", str),
    "worker_num": ("MS_WORKER_NUM", int),
    "server_num": ("MS_SERVER_NUM", int),
    "scheduler_ip": ("MS_SCHED_HOST", str),
    "scheduler_port": ("MS_SCHED_PORT", int),
}
_is_enabled = False


def set_ps_context(**settings: Any) -> None:
    """With enable_ps=True, clients join the cluster that the variables describe."""
    global _is_enabled
    for key, value in settings.items():
        if key != "enable_ps":
            source = _VARIABLES[key][0] if key in _VARIABLES else "the MS_* variables"
            raise ValueError(f"{key!r} cannot be set; the one key is 'enable_ps', so use {source}")
        if not isinstance(value, bool):
            raise TypeError(f"enable_ps is {value!r}; give True or False")
    _is_enabled = settings.get("enable_ps", _is_enabled)


def get_ps_context(key: str) -> Any:
    """A key that stands for a variable is None if that is unset, or does not count."""
    if key == "enable_ps":
        return _is_enabled
    if key not in _VARIABLES:
        raise ValueError(f"unknown key {key!r}; choose from enable_ps, {', '.join(_VARIABLES)}")
    name, kind = _VARIABLES[key]
    text = _core.variable(name) if _is_enabled else None
    if text is None:
        return None
    if key == "ms_role" and text.lower() not in _ROLES:
        raise ValueError(f"{name} is {text!r}; set it to MS_WORKER, MS_PSERVER or MS_SCHED")
    if kind is int and not text.isdecimal():
        raise ValueError(f"{name} is {text!r}; set it to a whole number")
    return _ROLES[text.lower()] if key == "ms_role" else kind(text)


def reset_ps_context() -> None:
    set_ps_context(enable_ps=False)


def is_role_worker() -> bool:
    return bool(get_ps_context("ms_role") == "MS_WORKER")


def is_role_pserver() -> bool:
    return bool(get_ps_context("ms_role") == "MS_PSERVER")


def is_role_sched() -> bool:
    return bool(get_ps_context("ms_role") == "MS_SCHED")
