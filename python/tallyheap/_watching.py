"""Records a stretch of code that has not set tallyheap up itself: a notebook's cell, or a test."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator

import tallyheap
from tallyheap._boot import _tallyheap_hooks

NOTHING_SEEN = (
    "tallyheap saw no allocation. It watches PyTorch's tensors and NumPy's arrays, but never "
    "Python's own objects."
)
# These are the packages that can be watched, and the adapter of each.
_ADAPTERS = {"numpy": "numpy", "torch": "torch", "torch_npu": "torch"}


class FrameworkWatcher:
    """Within its block, NumPy and PyTorch are observed from when they have been imported."""

    def __init__(self) -> None:
        self.problem: str | None = None

    def _observe(self, framework: str) -> None:
        # This may be inside the user's `import torch`, which must not fail on our account.
        try:
            getattr(tallyheap, _ADAPTERS[framework]).observe()
        except Exception as error:
            self.problem = f"tallyheap cannot watch {framework}: {error}"

    def __enter__(self) -> FrameworkWatcher:
        self._finder = _tallyheap_hooks.on_import(self._observe, _ADAPTERS)
        return self

    def __exit__(self, *_: object) -> None:
        if self._finder in sys.meta_path:
            sys.meta_path.remove(self._finder)


@contextlib.contextmanager
def scratch_trace() -> Iterator[str]:
    """Unlike TemporaryDirectory, this is not removed by a forked child that exits."""
    folder, owner = tempfile.mkdtemp(prefix="tallyheap-"), os.getpid()
    try:
        yield os.path.join(folder, "trace.tally")
    finally:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
