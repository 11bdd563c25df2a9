"""pytest's markers `limit_memory` and `limit_leaks`.

pytest imports this in every run. It lies outside the `tallyheap` package, which loads the library.
"""

from __future__ import annotations

from collections.abc import Iterator

import pytest

_PREFIX = "tallyheap_"
_MARKERS = {
    "limit_memory": "(limit): fail if the test's own blocks reach this size on any device.",
    "limit_leaks": "(location_limit='1 B', filter_fn=None): fail if one call stack of the test "
    "leaves this much allocated.",
}


def _prefixes(config: pytest.Config) -> tuple[str, ...]:
    """Tests that were written for pytest-memray stay its own, and mean what they did."""
    has_memray = any(map(config.pluginmanager.has_plugin, ("memray", "pytest_memray.plugin")))
    return (_PREFIX,) if has_memray else (_PREFIX, "")


def pytest_configure(config: pytest.Config) -> None:
    for prefix in _prefixes(config):
        for name, description in _MARKERS.items():
            config.addinivalue_line("markers", prefix + name + description)


def pytest_report_header(config: pytest.Config) -> list[str]:
    if "" in _prefixes(config):
        return []
    return [f"tallyheap: limit_memory and limit_leaks are memray's; ours start with {_PREFIX}"]


# The older kind of wrapper, since pytest before 7.4 would not start with the newer.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    closest: dict[str, pytest.Mark] = {}
    for mark in item.iter_markers():
        name = mark.name.removeprefix(_PREFIX)
        if name in _MARKERS and mark.name.removesuffix(name) in _prefixes(item.config):
            closest.setdefault(name, mark)
    if not closest:
        yield
        return
    run = item.runtest

    def run_within_limits() -> None:
        from tallyheap import _limits

        _limits.enforce(run, closest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(item, "runtest", run_within_limits)
        yield
