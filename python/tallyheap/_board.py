"""What the library tells of each process and its devices."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_int64, c_uint64, py_object
from dataclasses import dataclass, fields
from typing import Any

from tallyheap._library import UNSET, declare, from_c_string, library
from tallyheap._visiting import visit, visitor_type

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


_TOTALS_NUMBERS = [field.name for field in fields(Totals) if str(field.type).startswith("int")]


class _Term(ctypes.Structure):
    """tally_term."""

    _fields_ = (("kind", c_int64), ("bytes", c_int64), ("name", c_char * 48))


class RawTotals(ctypes.Structure):
    """tally_totals."""

    _fields_ = (
        ("struct_size", c_uint64),
        *((name, c_int64) for name in _TOTALS_NUMBERS),
        ("device", c_char * 48),
        ("identity", c_char * 64),
        ("term_count", c_int64),
        ("terms", _Term * 32),
        ("live_bytes", c_int64),
    )


class _Process(ctypes.Structure):
    """tally_process."""

    _fields_ = (
        ("struct_size", c_uint64),
        *((name, c_int64) for name in ("pid", "worker_id", "relation")),
        ("name", c_char_p),
        ("device_count", c_int64),
        ("devices", POINTER(POINTER(RawTotals))),
        ("rank", c_int64),
        ("command", c_char_p),
    )


declare(tally_visit_processes=[c_uint64, visitor_type(_Process), py_object])


def known_numbers(struct: ctypes.Structure, names: list[str]) -> dict[str, Any]:
    values = ((name, getattr(struct, name)) for name in names)
    return {name: None if value == UNSET else value for name, value in values}


def read_totals(raw: RawTotals) -> Totals:
    terms = raw.terms[: raw.term_count]
    return Totals(
        **known_numbers(raw, _TOTALS_NUMBERS),
        device=from_c_string(raw.device),
        identity=from_c_string(raw.identity),
        terms=tuple(
            Term(from_c_string(term.name), _KINDS[term.kind], term.bytes) for term in terms
        ),
    )


def has_named_terms(totals: Totals) -> bool:
    return any(term.bytes for term in totals.terms if term.kind in ("arena", "external"))


def _read_process(raw: _Process) -> Process:
    [relation] = (name for name, bit in _RELATIONS.items() if bit == raw.relation)
    devices = tuple(read_totals(raw.devices[i].contents) for i in range(raw.device_count))
    return Process(raw.pid, raw.worker_id, relation, from_c_string(raw.name), devices)


def processes(*relations: str) -> list[Process]:
    """This user's live processes, by pid: "self", "workers" and "others", or only those named."""
    if unknown := [name for name in relations if name not in _RELATIONS]:
        raise ValueError(f"unknown relation {unknown[0]!r}: choose from {', '.join(_RELATIONS)}")
    wanted = sum(_RELATIONS[name] for name in set(relations or _RELATIONS))
    found = visit(library.tally_visit_processes, wanted, _read_process)
    return sorted(found, key=lambda process: process.pid)
