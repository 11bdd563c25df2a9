"""Runs one test under the markers of the pytest plugin."""

from __future__ import annotations

import gc
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import pytest

from tallyheap._analysis import ask
from tallyheap._devices import why_gpu_is_unseen
from tallyheap._library import Error
from tallyheap._recording import record
from tallyheap._watching import NOTHING_SEEN, FrameworkWatcher, scratch_trace
from tallyheap.answers import _printable

# Gives the lines of a failure, if there is one, for a device of `report --added`.
_Check = Callable[[Any], Iterator[str]]

_SIZE = re.compile(r"\s*\+?(\d*\.\d+|\d+)\s*(?:([KMGTP])i?)?B\s*", re.IGNORECASE)
_SITES_SHOWN, _FRAMES_SHOWN = 10, 4


def _bytes_of(size: object) -> float:
    """As in pytest-memray, and unlike in tallyheap's options, MB means MiB."""
    if type(size) is int and size >= 0:
        return size
    found = _SIZE.fullmatch(size) if isinstance(size, str) else None
    if found is None:
        raise ValueError(f"expected a size such as '24 MB', or a number of bytes, not {size!r}")
    return float(found[1]) * (1 << 10 * " KMGTP".index((found[2] or " ").upper()))


def _refuse_one_thread(current_thread_only: bool) -> None:
    if current_thread_only:
        raise ValueError("current_thread_only is not supported: a trace does not name threads")


def _is_not_the_plugins(frame: Any) -> bool:
    return not frame["file"].endswith("/pytest_tallyheap/__init__.py")


def _describe(sites: list[Any]) -> Iterator[str]:
    for site in sites[:_SITES_SHOWN]:
        yield f"  {site['bytes']:,} bytes in {site['blocks']:,} block(s): {site['site']}"
        in_test = itertools.takewhile(_is_not_the_plugins, site["frames"])
        for frame in itertools.islice(in_test, _FRAMES_SHOWN):
            yield f"      {frame['file']}:{frame['line']} in {frame['function']}"
        for holder in site.get("held_by", ()):
            yield f"      held by {holder['description']}"
    if len(sites) > _SITES_SHOWN:
        yield f"  and {len(sites) - _SITES_SHOWN} more"


def _limit_memory(limit: object, *, current_thread_only: bool = False) -> _Check:
    _refuse_one_thread(current_thread_only)
    bound = _bytes_of(limit)

    def check(device: Any) -> Iterator[str]:
        if device["peak_bytes"] >= bound:
            yield (
                f"The test held {device['peak_bytes']:,} bytes on {device['name']}, "
                f"and must stay under {bound:,.0f}. At that peak:"
            )
            yield from _describe(device["sites"])

    return check


def _as_memray_stack(frames: list[Any]) -> SimpleNamespace:
    return SimpleNamespace(
        frames=tuple(
            SimpleNamespace(function=each["function"], filename=each["file"], lineno=each["line"])
            for each in frames
        )
    )


def _limit_leaks(
    location_limit: object = 1,
    *,
    filter_fn: Callable[[Any], bool] | None = None,
    current_thread_only: bool = False,
) -> _Check:
    _refuse_one_thread(current_thread_only)
    bound = _bytes_of(location_limit)

    def check(device: Any) -> Iterator[str]:
        leaks = [
            kept
            for kept in device["kept"]
            if kept["bytes"] >= bound
            and (filter_fn is None or filter_fn(_as_memray_stack(kept["stack"])))
        ]
        if leaks:
            yield (
                f"The test leaked on {device['name']}, where each call stack must keep under "
                f"{bound:,.0f} byte(s). Still allocated:"
            )
            yield from _describe(leaks)

    return check


_MARKERS: dict[str, Callable[..., _Check]] = {
    "limit_memory": _limit_memory,
    "limit_leaks": _limit_leaks,
}


def _checks_of(marks: Mapping[str, pytest.Mark]) -> list[_Check]:
    checks = []
    for name, mark in marks.items():
        try:
            inspect.signature(_MARKERS[name]).bind(*mark.args, **mark.kwargs)
            checks.append(_MARKERS[name](*mark.args, **mark.kwargs))
        except (TypeError, ValueError) as error:
            raise _failure(f"{mark.name}: {error}") from None
    return checks


def _failure(*lines: str) -> BaseException:
    return pytest.fail.Exception(_printable(lines), pytrace=False)


def _measure(run: Callable[[], None]) -> list[Any]:
    with scratch_trace() as path, FrameworkWatcher() as watcher:
        try:
            recording = record(path)
        except Error as error:
            if error.status != "in_use":
                raise
            recording, obstacle = None, error
        if recording is None:
            # Whoever records the whole run wants this test in the trace.
            run()
            pytest.skip(f"the test ran, but its memory limits were not checked: {obstacle}")
        with recording:
            run()
            gc.collect()
        if watcher.problem:
            raise _failure("The memory limits were not checked.", *watcher.problem.splitlines())
        if cause := why_gpu_is_unseen():
            raise _failure(
                "The memory limits were not checked.",
                f"tallyheap cannot watch PyTorch's GPU tensors: {cause}",
            )
        try:
            return list(ask(["report", "--added"], [recording])["devices"])
        except Error as error:
            raise _failure(
                "The memory limits were not checked.", *str(error).splitlines()
            ) from None


def enforce(run: Callable[[], None], marks: Mapping[str, pytest.Mark]) -> None:
    checks = _checks_of(marks)
    devices = _measure(run)
    if not devices:
        raise _failure(
            "The memory limits prove nothing.",
            NOTHING_SEEN,
            "For code that must not allocate, use tallyheap.testing.assert_allocations(0).",
            "If the marker is meant for pytest-memray, install that, or pass -p no:tallyheap.",
        )
    if lines := [line for check in checks for device in devices for line in check(device)]:
        raise _failure(*lines)
