"""What `tallyheap.report`, `leaks` and `diff` return. Each field is the key of that name in the
command's JSON, and null is None."""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

__all__ = [
    "Advice",
    "Change",
    "Diff",
    "Failure",
    "Fit",
    "Frame",
    "Growth",
    "Holder",
    "JobLeaks",
    "JobReport",
    "Kind",
    "Leak",
    "Leaks",
    "LogReport",
    "Message",
    "Module",
    "Moment",
    "OddOne",
    "OtherFile",
    "Part",
    "Pinned",
    "PrivatePools",
    "Report",
    "Side",
    "Site",
    "Split",
    "Tag",
]

_FRAME_STYLE = "width: 100%; height: 720px; border: 0; resize: vertical; overflow: auto"


class _Answer:
    """One that is part of a job's answer has no text or page, and prints as its summary."""

    _text = ""
    _page: str | None = None

    def _items(self) -> Sequence[object]:
        raise NotImplementedError

    def rows(self) -> list[dict[str, Any]]:
        """The main table, as `pandas.DataFrame` and `csv.DictWriter` take it: no value nests."""
        return [_flat(item) for item in self._items()]

    def __repr__(self) -> str:
        return self._text.rstrip("\n") or _printable(getattr(self, "summary", ()))

    def _repr_html_(self) -> str:
        text = f"<pre>{html.escape(repr(self))}</pre>"
        if self._page is None:
            return text
        # Without allow-same-origin, the page's scripts cannot reach the notebook or its server.
        frame = (
            f'<iframe title="tallyheap report" sandbox="allow-scripts" style="{_FRAME_STYLE}" '
            f'srcdoc="{html.escape(self._page)}"></iframe>'
        )
        # The page is that of `report`, which says less of leaks than their text does.
        if isinstance(self, (Leaks, JobLeaks)):
            return text + frame
        return f"{frame}<details><summary>As text</summary>{text}</details>"


def _printable(lines: Sequence[str]) -> str:
    """Names come from the trace, and must not steer a terminal."""
    return "\n".join(
        "".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines
    )


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Part:
    """A library's line beneath a site."""

    site: str
    bytes: int
    blocks: int


@dataclass(frozen=True)
class Site:
    """A line of code, and what it holds. `frames` go from it outwards."""

    site: str
    bytes: int
    blocks: int
    parts: list[Part]
    frames: list[Frame]


@dataclass(frozen=True)
class Tag:
    tag: str | None
    bytes: int
    blocks: int


@dataclass(frozen=True)
class Kind:
    kind: str
    bytes: int
    blocks: int


@dataclass(frozen=True)
class Module:
    module: str
    bytes: int
    blocks: int


@dataclass(frozen=True)
class Split:
    """How committed memory splits."""

    committed_bytes: int
    live_bytes: int
    rounding_bytes: int
    pending_bytes: int
    cached_bytes: int


@dataclass(frozen=True)
class PrivatePools:
    count: int
    live_bytes: int
    committed_bytes: int | None


@dataclass(frozen=True)
class Pinned:
    device: str
    start_bytes: int
    peak_bytes: int
    end_bytes: int


@dataclass(frozen=True)
class Advice:
    change: str
    bytes: int
    text: str
    inferred: bool


@dataclass(frozen=True)
class Moment:
    """What was live at one point of a trace."""

    requested_bytes: int
    step: int | None
    split: Split | None
    sites: list[Site]
    tags: list[Tag]
    kinds: list[Kind]
    kinds_inferred: bool
    modules: list[Module]
    private_pools: PrivatePools | None


@dataclass(frozen=True)
class Fit:
    """How an allocator does on the failed job."""

    allocator: str
    min_capacity_bytes: int | None
    gets_past: bool | None
    is_recorded: bool


@dataclass(frozen=True)
class _Shortage:
    verdict: str | None
    request_bytes: int | None
    allocated_bytes: int | None
    pending_bytes: int | None
    cached_bytes: int | None
    committed_bytes: int | None
    limit_bytes: int | None
    device_free_bytes: int | None
    private_idle_bytes: int | None
    location: str
    count: int


@dataclass(frozen=True)
class Failure(_Shortage, Moment):
    """The moment at which memory ran out."""

    site: str
    frames: list[Frame]
    largest_free_bytes: int | None
    room_bytes: int | None
    was_growing: bool | None
    needed_bytes: int
    step_bytes: int | None
    allocators: list[Fit]
    min_capacity_bytes: int | None
    lower_bound: bool
    is_reproduced: bool | None
    later_allocations: int


@dataclass(frozen=True)
class Message(_Shortage):
    """An out-of-memory message in a log."""

    file: str
    rank: int | None
    device: int | None
    device_name: str
    cause: str
    device_total_bytes: int | None
    other_processes_bytes: int | None
    non_pytorch_bytes: int | None
    outside_bytes: int | None


@dataclass(frozen=True)
class Holder:
    description: str
    bytes: int
    blocks: int


@dataclass(frozen=True)
class _Growing:
    site: str
    bytes_per_step: int
    blocks_per_step: float
    live_bytes: int
    loop: str | None
    frames: list[Frame]


@dataclass(frozen=True)
class Leak(_Growing):
    source: str | None
    held_by: list[Holder]


@dataclass(frozen=True)
class Growth(_Growing):
    """Growth that ends, at `until_step`, or that cannot be judged."""

    pattern: str
    until_step: int | None


@dataclass(frozen=True)
class Change:
    """A site that differs between two moments."""

    site: str
    change_bytes: int
    a_bytes: int
    b_bytes: int
    a_blocks: int
    b_blocks: int
    frames: list[Frame]


@dataclass(frozen=True)
class Side:
    file: str
    moment: str
    requested_bytes: int
    committed_bytes: int | None
    warnings: list[str]


@dataclass(frozen=True)
class OddOne:
    file: str
    index: int
    reason: str
    compared_with: str
    sites: list[Change]


@dataclass(frozen=True)
class OtherFile:
    """A file of a job that is not compared."""

    file: str
    role: str
    rank: int | None
    peak_requested_bytes: int | None


@dataclass(frozen=True, repr=False)
class _File:
    file: str
    format: str
    description: str
    warnings: list[str]
    summary: list[str]


@dataclass(frozen=True, repr=False)
class _Trace(_File):
    role: str | None
    rank: int | None
    device: int
    devices: int
    events: int
    steps: int
    steps_inferred: bool
    leak_verdict: str
    leaks: list[Leak]
    undecided: list[Growth]
    bounded: list[Growth]


@dataclass(frozen=True, repr=False)
class Report(_Answer, _Trace):
    """The report on one trace. Its rows are the sites of the peak."""

    peak_requested_bytes: int
    peak_committed_bytes: int | None
    peak: Moment
    split_at_peak_committed: Split | None
    pinned: Pinned | None
    advice: list[Advice]
    oom: Failure | None

    def _items(self) -> Sequence[object]:
        return self.peak.sites


@dataclass(frozen=True, repr=False)
class Leaks(_Answer, _Trace):
    """The leaks of one trace, which are its rows. No row is no proof: see `leak_verdict`."""

    live_at_exit: list[Site]

    def _items(self) -> Sequence[object]:
        return self.leaks


@dataclass(frozen=True, repr=False)
class Diff(_Answer):
    """Two moments. Its rows are the sites that differ."""

    a: Side
    b: Side
    change_bytes: int
    sites: list[Change]

    def _items(self) -> Sequence[object]:
        return self.sites


@dataclass(frozen=True, repr=False)
class LogReport(_Answer, _File):
    """The report on logs. Its rows are their messages."""

    messages: list[Message]
    oom: Message

    def _items(self) -> Sequence[object]:
        return self.messages


@dataclass(frozen=True, repr=False)
class JobReport(_Answer):
    """The report on several files. Its rows are the compared ones."""

    summary: list[str]
    peak_requested_bytes: int
    files: list[Report]
    others: list[OtherFile]
    odd_one: OddOne | None
    log: LogReport | None

    def _items(self) -> Sequence[object]:
        return self.files


@dataclass(frozen=True, repr=False)
class JobLeaks(_Answer):
    """The leaks of several files. Its rows are the compared ones."""

    summary: list[str]
    leak_verdict: str
    files: list[Leaks]
    others: list[OtherFile]

    def _items(self) -> Sequence[object]:
        return self.files


@functools.cache
def _inner_classes(kind: Any) -> dict[str, Any]:
    """For each field, the class of its objects, or None. Python 3.9 cannot evaluate `X | None`."""

    def named_in(annotation: str) -> Any:
        classes = (globals().get(word) for word in re.findall(r"\w+", annotation))
        return next(filter(is_dataclass, classes), None)

    return {field.name: named_in(str(field.type)) for field in fields(kind)}


def _flat(item: Any) -> dict[str, Any]:
    kind: Any = type(item)
    values = {
        name: getattr(item, name)
        for name, inner in _inner_classes(kind).items()
        if inner is None and not isinstance(getattr(item, name), list)
    }
    if hasattr(item, "frames"):
        values |= vars(item.frames[0]) if item.frames else dict.fromkeys(_inner_classes(Frame))
    return values


def _convert(kind: Any, value: Any) -> Any:
    if kind is None or value is None:
        return value
    return (
        [_build(kind, item) for item in value] if isinstance(value, list) else _build(kind, value)
    )


def _build(kind: Any, document: dict[str, Any]) -> Any:
    inner = _inner_classes(kind)
    made = kind(**{name: _convert(inner[name], document.get(name)) for name in inner})
    if isinstance(made, _Answer) and "page" in document:
        vars(made).update(_text=document["text"], _page=document["page"])
    return made
