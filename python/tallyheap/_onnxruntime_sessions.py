"""ONNX Runtime has no default allocator to replace, so `tallyheap run` steps in at each session."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tallyheap import onnxruntime as adapter
from tallyheap._library import Error, warn

_SHRINK_ENTRY = "memory.enable_memory_arena_shrinkage"
_warn_once = functools.cache(warn)


def _before_each_session(prepare: Callable[[Any], Any]) -> None:
    """`prepare` takes the program's options, or None, and gives those that the session gets."""
    from onnxruntime import InferenceSession

    construct = InferenceSession.__init__

    @functools.wraps(construct)
    def prepared(
        self: Any, path_or_bytes: Any, sess_options: Any = None, *more: Any, **named: Any
    ) -> None:
        construct(self, path_or_bytes, prepare(sess_options), *more, **named)

    InferenceSession.__init__ = prepared


def _on_tallyheap(given: Any) -> Any:
    from onnxruntime import SessionOptions

    options = given or SessionOptions()
    # For anything else, the error is ONNX Runtime's to raise.
    if isinstance(options, SessionOptions):
        try:
            adapter.install(options)
        except Error as error:
            _warn_once(f"ONNX Runtime runs without it: {error}")
    return options


def _drop_requests_to_shrink() -> None:
    """A run that asks to shrink the CPU's arena fails if the session has none."""
    from onnxruntime import RunOptions

    add = RunOptions.add_run_config_entry

    @functools.wraps(add)
    def add_without_cpu(self: Any, key: Any, value: Any, /) -> None:
        if key == _SHRINK_ENTRY and isinstance(value, str):
            value = ";".join(each for each in value.split(";") if each.partition(":")[0] != "cpu")
        add(self, key, value)

    RunOptions.add_run_config_entry = add_without_cpu


def take_over() -> None:
    adapter._check_version()
    _before_each_session(_on_tallyheap)
    _drop_requests_to_shrink()


def admit_to_not_observing() -> None:
    """Its arena tells nobody of its blocks. Many programs import it and never make a session."""

    def admit(given: Any) -> Any:
        if not adapter._is_installed:
            _warn_once("ONNX Runtime is not observed, so the figures leave out its memory")
        return given

    _before_each_session(admit)
