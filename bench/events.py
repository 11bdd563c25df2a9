"""Writes allocations and frees in the form that the harness plays: see harness/events.h."""

import struct
from pathlib import Path

EVENT = struct.Struct("=QIHH")
Block = tuple[int, int, int]  # size, number, stream


class Events:
    def __init__(self) -> None:
        self.packed: list[bytes] = []
        self.numbers = 0
        # Numbers are reused, so that the harness's table of blocks stays in the processor's cache.
        self.spare_numbers: list[int] = []

    def alloc(self, size: int, stream: int = 0) -> Block:
        if not self.spare_numbers:
            self.spare_numbers.append(self.numbers)
            self.numbers += 1
        block = size, self.spare_numbers.pop(), stream
        self.packed.append(EVENT.pack(*block, False))
        return block

    def free(self, *blocks: Block) -> None:
        for block in blocks:
            self.packed.append(EVENT.pack(*block, True))
            self.spare_numbers.append(block[1])

    def write(self, path: Path, most: int | None = None) -> Path:
        path.write_bytes(b"".join(self.packed[:most]))
        return path
