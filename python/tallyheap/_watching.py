"""Records a stretch of code that has not set tallyheap up itself: a notebook's cell, or a test."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import tallyheap.torch

NOTHING_SEEN = (
    "tallyheap saw no allocation. It watches PyTorch's tensors by itself, and NumPy's arrays "
    "after tallyheap.numpy.install(), but never Python's own objects."
)


class TorchWatcher:
    """Within its block, PyTorch is observed from when it has been imported."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._is_searching = False

    def _observe(self) -> None:
        # This may be inside the user's `import torch`, which must not fail on our account.
        try:
            tallyheap.torch.observe()
        except Exception as error:
            self.problem = f"tallyheap cannot watch PyTorch: {error}"

    def __enter__(self) -> TorchWatcher:
        if sys.modules.get("torch") is None:
            sys.meta_path.insert(0, self)
        else:
            self._observe()
        return self

    def __exit__(self, *_: object) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                loader.exec_module = execute
                execute(module)
                self._observe()

            loader.exec_module = exec_module
        return spec


@contextlib.contextmanager
def scratch_trace() -> Iterator[str]:
    """Unlike TemporaryDirectory, this is not removed by a forked child that exits."""
    folder, owner = tempfile.mkdtemp(prefix="tallyheap-"), os.getpid()
    try:
        yield os.path.join(folder, "trace.tally")
    finally:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
