"""Committed memory on a device and across workers, and the budget."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int64, c_uint64, c_void_p, py_object
from dataclasses import dataclass, fields

# Stored pickles look Process and Term up here.
from tallyheap._board import Process as Process
from tallyheap._board import (
    RawTotals,
    Totals,
    has_named_terms,
    known_numbers,
    processes,
    read_totals,
)
from tallyheap._board import Term as Term
from tallyheap._devices import named_or_cpu, warn_once
from tallyheap._library import UNSET, c_string, declare, find_device, library, natural
from tallyheap._visiting import visit, visitor_type


@dataclass(frozen=True)
class ChipTotals:
    """What the workers hold on each chip, by its identity, and on all chips together."""

    chips: dict[str, Totals]
    sum: Totals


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


_BUDGET_NUMBERS = [field.name for field in fields(Budget)]


class _Budget(ctypes.Structure):
    """tally_budget."""

    _fields_ = (("struct_size", c_uint64), *((name, c_int64) for name in _BUDGET_NUMBERS))


declare(
    tally_sum_worker_chips=[POINTER(RawTotals), visitor_type(RawTotals), py_object],
    tally_get_totals=[c_uint64, POINTER(RawTotals)],
    tally_reset_total_peaks=[c_uint64],
    tally_arena_commit=[c_uint64, c_char_p, c_uint64, POINTER(c_uint64)],
    tally_arena_release=[c_uint64, c_char_p, c_void_p],
    tally_declare_external=[c_uint64, c_char_p, c_uint64],
    tally_set_worker_id=[c_int64],
    tally_get_worker_totals=[c_char_p, c_int64, POINTER(RawTotals)],
    tally_sum_worker_totals=[c_char_p, POINTER(RawTotals)],
    tally_get_budget=[c_uint64, c_int64, c_int64, POINTER(_Budget)],
)


def _own_totals(device: str) -> RawTotals:
    raw = RawTotals(struct_size=ctypes.sizeof(RawTotals))
    library.tally_get_totals(find_device(device), raw)
    return raw


def totals(device: str | None = None) -> Totals:
    """What this process holds on a device now, over all of its pools and terms."""
    return read_totals(_own_totals(named_or_cpu(device)))


def reset_total_peaks(device: str | None = None) -> None:
    """Sets the two peaks of `totals` to their current values."""
    library.tally_reset_total_peaks(find_device(named_or_cpu(device)))


def commit_arena(name: str, size: int, device: str | None = None) -> int:
    """Takes whole pages straight from the driver, counts them, and returns their address."""
    address = c_uint64()
    library.tally_arena_commit(
        find_device(named_or_cpu(device)), c_string(name, "name"), natural(size, "size"), address
    )
    return address.value


def release_arena(name: str, device: str | None = None, *, stream: int = 0) -> None:
    """Waits for the work queued on `stream`, a driver's handle, then gives the arena back."""
    library.tally_arena_release(
        find_device(named_or_cpu(device)), c_string(name, "name"), natural(stream, "stream")
    )


def declare_external(name: str, size: int, device: str | None = None) -> None:
    """Declares how much is now held under `name` that came from elsewhere. 0 ends the term."""
    library.tally_declare_external(
        find_device(named_or_cpu(device)), c_string(name, "name"), natural(size, "size")
    )


def set_worker_id(worker_id: int) -> None:
    """Gives this process an id in place of its pid."""
    library.tally_set_worker_id(natural(worker_id, "worker_id"))


def _has_only_a_cache(raw: RawTotals) -> bool:
    is_unused = raw.footprint_bytes == 0 or raw.live_bytes == 0
    return is_unused and not has_named_terms(read_totals(raw))


def _chips_in_use(worker_id: int | None) -> list[str]:
    workers = (each for each in processes("workers") if worker_id in (None, each.worker_id))
    in_use = {
        each.identity for worker in workers for each in worker.devices if each.footprint_bytes
    }
    return sorted(in_use - {"cpu"})


def worker_totals(
    worker_id: int | None = None, device: str | None = None, *, identity: str | None = None
) -> Totals:
    """What one worker holds on a device, or with no id, the sum over all workers.

    `identity` takes the place of `device`, and needs no device to be open in this process.
    """
    if identity is None:
        wanted = _own_totals("cpu" if device is None else device).identity
    else:
        wanted = c_string(identity, "identity")
    raw = RawTotals(struct_size=ctypes.sizeof(RawTotals))
    if worker_id is None:
        library.tally_sum_worker_totals(wanted, raw)
    else:
        library.tally_get_worker_totals(wanted, natural(worker_id, "worker_id"), raw)
    if device is None and identity is None and _has_only_a_cache(raw):
        advice = 'Call worker_chip_totals(), or pass device="cpu" if the CPU is meant.'
        warn_once(lambda: _chips_in_use(worker_id), advice, 2)
    return read_totals(raw)


def worker_chip_totals() -> ChipTotals:
    """The sums over all workers for every chip, from one reading. It opens no device.

    Host memory is no chip: `worker_totals(device="cpu")` has it.
    """
    raw = RawTotals(struct_size=ctypes.sizeof(RawTotals))
    chips = visit(library.tally_sum_worker_chips, raw, read_totals)
    return ChipTotals({chip.identity: chip for chip in chips}, read_totals(raw))


def budget(device: str | None = None, *, capacity: int | None = None, headroom: int = 0) -> Budget:
    """How much more can be committed. Without `capacity`, the driver's total is taken."""
    raw = _Budget(struct_size=ctypes.sizeof(_Budget))
    library.tally_get_budget(
        find_device(named_or_cpu(device)),
        UNSET if capacity is None else natural(capacity, "capacity"),
        natural(headroom, "headroom"),
        raw,
    )
    return Budget(**known_numbers(raw, _BUDGET_NUMBERS))
