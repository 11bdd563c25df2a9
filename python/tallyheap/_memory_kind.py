"""When the software around a framework needs plain memory in place of mapped memory.

Such software takes memory to be plain unless PyTorch's settings say expandable_segments:True. So
where it is present, that key decides for tallyheap too, and the software's own guards are right.
"""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

_GRAPH_REGISTER = "NCCL_GRAPH_REGISTER"
# These servers pass tensors to cudaIpcGetMemHandle, and register them for RDMA.
_SERVERS = ("vllm", "sglang")
# The first that is set hides the other from PyTorch.
_PYTORCH_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


def _flag(options: str, key: str) -> bool | None:
    pairs = (item.partition(":") for item in options.split(","))
    values = [value.strip().lower() for name, _, value in pairs if name.strip() == key]
    return values[-1] in ("true", "1") if values else None


def users_choice() -> bool | None:
    """The value of virtual_memory in TALLYHEAP_CONF, which nothing here overrules."""
    return _flag(os.environ.get("TALLYHEAP_CONF", ""), "virtual_memory")


def _expandable_segments() -> bool | None:
    """A False counts even where PyTorch does not read it, since that is its default."""
    names = [name for name in _PYTORCH_VARIABLES if name in os.environ]
    values = [_flag(os.environ[name], "expandable_segments") for name in names]
    if values and values[0]:
        return True
    return False if False in values else None


def _graph_register_setting() -> str | None:
    """Looks where NCCL does, and in its order. A value that we set would hide those in files."""
    if value := os.environ.get(_GRAPH_REGISTER):
        return value
    own_file = os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    for path in (own_file, "/etc/nccl.conf"):
        with contextlib.suppress(OSError):
            for line in Path(path).read_text(errors="replace").splitlines():
                name, _, value = line.partition("=")
                if name == _GRAPH_REGISTER and value:
                    return value
    return None


def nccl_registers_in_graphs() -> bool:
    """Whether the user has asked NCCL to register the buffers of captured collectives."""
    return (_graph_register_setting() or "0").strip() != "0"


def _imported_server() -> str | None:
    """An entry of None in sys.modules is no import: it bars one."""
    return next((name for name in _SERVERS if sys.modules.get(name) is not None), None)


def _reason_for_plain() -> str | None:
    return _GRAPH_REGISTER if nccl_registers_in_graphs() else _imported_server()


def needs_plain() -> bool:
    """Whether memory should be plain, leaving aside the user's choice."""
    expandable, reason = _expandable_segments(), _reason_for_plain()
    if reason is not None and not expandable and users_choice():
        warnings.warn(
            f"{reason} can fail on mapped memory, which TALLYHEAP_CONF asks for. "
            "Remove its virtual_memory:True.",
            RuntimeWarning,
            stacklevel=1,
        )
    return reason is not None if expandable is None else not expandable


def protect_nccl() -> None:
    """NCCL registers the buffers of captured collectives, which is not safe with mapped memory."""
    if _graph_register_setting() is None and users_choice() is not False:
        os.environ[_GRAPH_REGISTER] = "0"


def choose_for_new_pools() -> None:
    """For an adapter that does not see its devices open. Opening one would give it a context."""
    if needs_plain() and users_choice() is None:
        options = (os.environ.get("TALLYHEAP_CONF"), "virtual_memory:False")
        os.environ["TALLYHEAP_CONF"] = ",".join(filter(None, options))


class _ServerWatch:
    """A finder that finds nothing. It goes by sys.modules, as a mere search is not an import."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback: Callable[[], None] | None = callback

    def find_spec(self, *_: object, **__: object) -> None:
        callback = self._callback
        if callback is not None and _imported_server() is not None:
            self._callback = None
            callback()


def on_import_of_a_server(callback: Callable[[], None]) -> None:
    """Calls back once, at the first import that a server's own package makes."""
    sys.meta_path.insert(0, _ServerWatch(callback))
