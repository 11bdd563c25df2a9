"""Triton's kernels are no operators, and leave stale bytes where their results should be."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import Any

import torch

from tallyheap._boot._tallyheap_hooks import on_import
from tallyheap._dry_run import contents
from tallyheap._tensors import address_of, never_compiled, unobserved


def _is_on_card(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and bool(address_of(value) and value.numel())
        and value.is_cuda
    )


def _after_generated(tuner: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Inductor names its pointers by their use. A kernel of the program's has other names."""
    for name, value in zip(tuner.triton_meta["signature"], arguments):
        if _is_on_card(value) and not name.startswith(("in_ptr", "arg_")):
            if name.startswith(("out_ptr", "in_out_ptr")):
                contents.invent(value, int(value.dtype is not torch.bool), is_new=True)
            else:
                contents.doubt(value)


def _after_written(kernel: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    values: Iterable[Any] = (*arguments, *keywords.values())
    for value in filter(_is_on_card, values):
        contents.doubt(value)


_LAUNCHERS = {
    "torch._inductor.runtime.triton_heuristics": ("CachingAutotuner", _after_generated),
    "triton.runtime.jit": ("JITFunction", _after_written),
}


def _follow(module: str) -> None:
    name, after = _LAUNCHERS[module]
    launcher = getattr(sys.modules[module], name)
    run, note = launcher.run, unobserved(after)

    @functools.wraps(run)
    @never_compiled
    def run_noting(kernel: Any, /, *arguments: Any, **keywords: Any) -> Any:
        result = run(kernel, *arguments, **keywords)
        note(kernel, arguments, keywords)
        return result

    launcher.run = run_noting


def install() -> None:
    on_import(_follow, _LAUNCHERS)
