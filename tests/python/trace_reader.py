"""Reads a trace as docs/trace-format.md describes it, and shares no code with the product."""

import struct
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

EARLIER, PENDING, SEGMENT, AUTOMATIC = 1, 2, 4, 8
RANGE = "pool address size flags"
LABEL = "memory phase module"
KINDS = {
    1: ("PROCESS", "pid parent start rank command release stacks last"),
    3: ("STACK", "id caller file function line offset"),
    64: ("ALLOC", f"pool address requested rounding stack stream flags tag private_pool {LABEL}"),
    65: ("FREE", "pool address flags"),
    66: ("REUSABLE", "pool address"),
    67: ("USE", "pool address stream"),
    68: ("TAG", "pool address tag"),
    69: ("OPEN", "pool device device_kind device_index observed"),
    70: ("CLOSE", "pool"),
    71: ("RESERVE", RANGE),
    72: ("UNRESERVE", RANGE),
    73: ("MAP", RANGE),
    74: ("UNMAP", RANGE),
    75: ("COMMIT", "pool size flags"),
    76: ("RELEASE", "pool size flags"),
    77: (
        "OOM",
        "pool stack stream verdict request allocated pending cached committed largest_free "
        f"limit device_free device_total {LABEL}",
    ),
    78: ("STEP", "flags"),
    79: ("DROPPED", "events steps"),
    80: ("END", "reason"),
    81: ("LABEL", "device address memory module size"),
    82: ("KEEPER", "description address"),
}
STRING = 2
TEXT_FIELDS = {"command", "release", "file", "function", "tag", "device", "module", "description"}


def varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def chunks(data):
    assert data[:12] == b"\x89TALLY\r\n\x01\0\0\0"
    [at] = struct.unpack_from("<I", data, 12)
    while at + 12 <= len(data):
        kind, size, checksum = struct.unpack_from("<III", data, at)
        payload = data[at + 12 : at + 12 + size]
        if len(payload) < size:
            return
        assert (kind, zlib.adler32(payload)) == (1, checksum)
        yield payload
        at += 12 + size


class Trace:
    def __init__(self, path):
        self.strings, self.stacks, self.records = [None], [()], []
        for payload in chunks(Path(path).read_bytes()):
            self._time = self._address = at = 0
            while at < len(payload):
                size, start = varint(payload, at + 1)
                self._read(payload[at], payload[start : start + size])
                at = start + size
        self.process = self.records[0]
        assert self.process.kind == "PROCESS"

    def _read(self, kind, body):
        if kind == STRING:
            number, at = varint(body, 0)
            size, at = varint(body, at)
            assert number == len(self.strings)
            self.strings.append(body[at : at + size].decode(errors="replace"))
            return
        values, at = [], 0
        while at < len(body):
            value, at = varint(body, at)
            values.append(value)
        name, fields = KINDS[kind]
        self._time += values.pop(0) if kind >= 64 else 0
        record = SimpleNamespace(kind=name, time=self._time)
        for field, value in zip(fields.split(), values + [0] * 16, strict=False):
            table = self.stacks if field in ("stack", "caller") else None
            table = self.strings if field in TEXT_FIELDS else table
            setattr(record, field, table[value] if table else value)
        if name in ("ALLOC", "FREE"):
            hop = record.address
            self._address = record.address = self._address + (-(hop + 1) if hop % 2 else hop) // 2
        if name == "STACK":
            assert record.id == len(self.stacks)
            self.stacks.append((record, *record.caller))
        else:
            self.records.append(record)

    def of(self, kind, **fields):
        return [
            record
            for record in self.records
            if record.kind == kind and fields.items() <= vars(record).items()
        ]

    def end(self):
        return self.records[-1].reason if self.records[-1].kind == "END" else None

    def replay(self):
        """Fails on an event that is out of order. Returns each pool's final state."""
        pools = defaultdict(
            lambda: SimpleNamespace(live={}, pending={}, ranges=Counter(), committed=0)
        )
        opened = set()
        for record in self.records:
            if record.kind == "OPEN":
                opened.add(record.pool)
            if hasattr(record, "pool"):
                assert record.pool in opened
                self._apply(pools[record.pool], record)
        return pools

    @staticmethod
    def _apply(pool, record):
        if record.kind == "ALLOC":
            assert record.address not in pool.live
            assert record.address not in pool.pending
            pool.live[record.address] = record
        elif record.kind == "FREE":
            block = pool.live.pop(record.address)
            if record.flags & PENDING:
                pool.pending[record.address] = block
        elif record.kind == "REUSABLE":
            del pool.pending[record.address]
        elif record.kind in ("COMMIT", "RELEASE"):
            pool.committed += record.size if record.kind == "COMMIT" else -record.size
        elif record.kind in ("RESERVE", "UNRESERVE", "MAP", "UNMAP"):
            key = (record.kind.removeprefix("UN"), record.address, record.size)
            pool.ranges[key] += -1 if record.kind.startswith("UN") else 1
            assert pool.ranges[key] in (0, 1)

    def books(self, pool):
        state = self.replay()[pool]
        return {
            "requested": sum(block.requested for block in state.live.values()),
            "allocated": sum(block.requested + block.rounding for block in state.live.values()),
            "pending": sum(block.requested + block.rounding for block in state.pending.values()),
            "committed": state.committed,
        }
