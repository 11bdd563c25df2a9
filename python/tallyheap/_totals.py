"""Committed memory on a device and across workers, and the budget."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_int64, c_uint64, c_void_p
from dataclasses import dataclass, fields
from typing import Any

from tallyheap._library import (
    UNSET,
    c_string,
    declare,
    find_device,
    from_c_string,
    library,
    natural,
)

_KINDS = ("pools", "workspaces", "arena", "external")
_RELATIONS = {"self": 1, "workers": 2, "others": 4}


@dataclass(frozen=True)
class Term:
    """One part of a footprint. `kind` is "pools", "workspaces", "arena" or "external"."""

    name: str
    kind: str
    bytes: int


@dataclass(frozen=True)
class Totals:
    """What is held on one device. A sum over workers has no peaks and an empty `device`."""

    committed_bytes: int
    external_bytes: int
    footprint_bytes: int
    peak_committed_bytes: int | None
    peak_footprint_bytes: int | None
    process_count: int
    device: str
    identity: str
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Process:
    pid: int
    worker_id: int
    relation: str
    name: str
    devices: tuple[Totals, ...]


@dataclass(frozen=True)
class Budget:
    """How much more can be committed, and the figures behind that. What is not known is None."""

    available_bytes: int
    capacity_bytes: int
    headroom_bytes: int
    footprint_bytes: int
    own_bytes: int
    worker_bytes: int | None
    other_bytes: int | None
    device_free_bytes: int | None
    unexplained_bytes: int | None


_TOTALS_NUMBERS = [field.name for field in fields(Totals) if str(field.type).startswith("int")]
_BUDGET_NUMBERS = [field.name for field in fields(Budget)]


class _Term(ctypes.Structure):
    _fields_ = (("kind", c_int64), ("bytes", c_int64), ("name", c_char * 48))


class _Totals(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint64),
        *((name, c_int64) for name in _TOTALS_NUMBERS),
        ("device", c_char * 48),
        ("identity", c_char * 64),
        ("term_count", c_int64),
        ("terms", _Term * 32),
    )


class _Process(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint64),
        *((name, c_int64) for name in ("pid", "worker_id", "relation")),
        ("name", c_char_p),
        ("device_count", c_int64),
        ("devices", POINTER(POINTER(_Totals))),
    )


class _Budget(ctypes.Structure):
    _fields_ = (("struct_size", c_uint64), *((name, c_int64) for name in _BUDGET_NUMBERS))


_Visitor = ctypes.CFUNCTYPE(None, c_void_p, POINTER(_Process))

declare(
    tally_get_totals=[c_uint64, POINTER(_Totals)],
    tally_reset_total_peaks=[c_uint64],
    tally_arena_commit=[c_uint64, c_char_p, c_uint64, POINTER(c_uint64)],
    tally_arena_release=[c_uint64, c_char_p, c_void_p],
    tally_declare_external=[c_uint64, c_char_p, c_uint64],
    tally_set_worker_id=[c_int64],
    tally_get_worker_totals=[c_char_p, c_int64, POINTER(_Totals)],
    tally_sum_worker_totals=[c_char_p, POINTER(_Totals)],
    tally_visit_processes=[c_uint64, _Visitor, c_void_p],
    tally_get_budget=[c_uint64, c_int64, c_int64, POINTER(_Budget)],
)


def _numbers(struct: ctypes.Structure, names: list[str]) -> dict[str, Any]:
    values = ((name, getattr(struct, name)) for name in names)
    return {name: None if value == UNSET else value for name, value in values}


def _read_totals(raw: _Totals) -> Totals:
    terms = raw.terms[: raw.term_count]
    return Totals(
        **_numbers(raw, _TOTALS_NUMBERS),
        device=from_c_string(raw.device),
        identity=from_c_string(raw.identity),
        terms=tuple(
            Term(from_c_string(term.name), _KINDS[term.kind], term.bytes) for term in terms
        ),
    )


def _read_process(raw: _Process) -> Process:
    [relation] = (name for name, bit in _RELATIONS.items() if bit == raw.relation)
    devices = tuple(_read_totals(raw.devices[i].contents) for i in range(raw.device_count))
    return Process(raw.pid, raw.worker_id, relation, from_c_string(raw.name), devices)


def _own_totals(device: str) -> _Totals:
    raw = _Totals(struct_size=ctypes.sizeof(_Totals))
    library.tally_get_totals(find_device(device), raw)
    return raw


def totals(device: str = "cpu") -> Totals:
    """What this process holds on a device now, over all of its pools and terms."""
    return _read_totals(_own_totals(device))


def reset_total_peaks(device: str = "cpu") -> None:
    """Sets the two peaks of `totals` to their current values."""
    library.tally_reset_total_peaks(find_device(device))


def commit_arena(name: str, size: int, device: str = "cpu") -> int:
    """Takes whole pages straight from the driver, counts them, and returns their address."""
    address = c_uint64()
    library.tally_arena_commit(
        find_device(device), c_string(name, "name"), natural(size, "size"), address
    )
    return address.value


def release_arena(name: str, device: str = "cpu", *, stream: int = 0) -> None:
    """Waits for the work queued on `stream`, a driver's handle, then gives the arena back."""
    library.tally_arena_release(
        find_device(device), c_string(name, "name"), natural(stream, "stream")
    )


def declare_external(name: str, size: int, device: str = "cpu") -> None:
    """Declares how much is now held under `name` that came from elsewhere. 0 ends the term."""
    library.tally_declare_external(
        find_device(device), c_string(name, "name"), natural(size, "size")
    )


def set_worker_id(worker_id: int) -> None:
    """Gives this process an id in place of its pid."""
    library.tally_set_worker_id(natural(worker_id, "worker_id"))


def worker_totals(
    worker_id: int | None = None, device: str = "cpu", *, identity: str | None = None
) -> Totals:
    """What one worker holds on a device, or with no id, the sum over all workers.

    `identity` takes the place of `device`, and needs no device to be open in this process.
    """
    wanted = _own_totals(device).identity if identity is None else c_string(identity, "identity")
    raw = _Totals(struct_size=ctypes.sizeof(_Totals))
    if worker_id is None:
        library.tally_sum_worker_totals(wanted, raw)
    else:
        library.tally_get_worker_totals(wanted, natural(worker_id, "worker_id"), raw)
    return _read_totals(raw)


def processes(*relations: str) -> list[Process]:
    """This user's live processes, by pid: "self", "workers" and "others", or only those named."""
    if unknown := [name for name in relations if name not in _RELATIONS]:
        raise ValueError(f"unknown relation {unknown[0]!r}: choose from {', '.join(_RELATIONS)}")
    found: list[Process] = []
    library.tally_visit_processes(
        sum(_RELATIONS[name] for name in set(relations or _RELATIONS)),
        _Visitor(lambda _, process: found.append(_read_process(process.contents))),
        None,
    )
    return sorted(found, key=lambda process: process.pid)


def budget(device: str = "cpu", *, capacity: int | None = None, headroom: int = 0) -> Budget:
    """How much more can be committed. Without `capacity`, the driver's total is taken."""
    raw = _Budget(struct_size=ctypes.sizeof(_Budget))
    library.tally_get_budget(
        find_device(device),
        UNSET if capacity is None else natural(capacity, "capacity"),
        natural(headroom, "headroom"),
        raw,
    )
    return Budget(**_numbers(raw, _BUDGET_NUMBERS))
