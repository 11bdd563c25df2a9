"""Builders of traces with stacks and steps, in tallyheap's format and as PyTorch snapshots."""

import pickle
import struct
import zlib

from trace_files import BASE, GIB, MIB, block, gap, segment, snapshot

HEADER = b"\x89TALLY\r\n" + struct.pack("<II", 1, 16)
PROCESS, STRING, STACK = 1, 2, 3
ALLOC, FREE, REUSABLE, TAG, OPEN = 64, 65, 66, 68, 69
MAP, COMMIT, OOM, STEP, END = 73, 75, 77, 78, 80
LABEL, KEEPER = 81, 82
WEIGHTS, GRADIENTS, OPTIMIZER, ACTIVATIONS, TEMPORARIES = range(1, 6)
EARLIER, PENDING, AUTOMATIC = 1, 2, 8
LIBRARY_FRAME = ("/env/lib/python3.11/site-packages/torch/nn/modules/linear.py", 125, "forward")


def varint(number):
    low = number & 0x7F
    return bytes([low | 0x80]) + varint(number >> 7) if number >> 7 else bytes([low])


def record(kind, *fields, tail=b"", elapsed=1000):
    body = b"".join(map(varint, (elapsed, *fields) if kind >= ALLOC else fields)) + tail
    return bytes([kind]) + varint(len(body)) + body


def chunk(payload, kind=1):
    return struct.pack("<III", kind, len(payload), zlib.adler32(payload)) + payload


def stack_at(line, file="/home/me/train.py", function="step"):
    """Innermost first: the user's line calls into PyTorch."""
    return (LIBRARY_FRAME, (file, line, function), ("/home/me/train.py", 99, "<module>"))


class Recording:
    """One pool on one device, with 64 GiB of addresses that are never used twice."""

    def __init__(self, committed=64 * GIB, flags=0, device="cuda:0"):
        self.chunks, self.payload, self.last_address = [HEADER], b"", 0
        self.strings, self.stacks, self.next_address = {None: 0}, {(): 0}, BASE
        self.now = self.chunk_time = 0
        self.add(OPEN, 1, self.string(device), 3, 0)
        self.add(COMMIT, 1, committed, flags)
        self.add(MAP, 1, BASE, committed)

    def add(self, kind, *fields, tail=b""):
        self.now += 1000 * (kind >= ALLOC)
        self.payload += record(kind, *fields, tail=tail, elapsed=self.now - self.chunk_time)
        self.chunk_time = self.now if kind >= ALLOC else self.chunk_time

    def string(self, text):
        if text not in self.strings:
            raw = text if isinstance(text, bytes) else text.encode()
            self.strings[text] = len(self.strings)
            self.add(STRING, self.strings[text], len(raw), tail=raw)
        return self.strings[text]

    def stack(self, frames):
        if frames not in self.stacks:
            file, line, function = frames[0]
            fields = self.stack(frames[1:]), self.string(file), self.string(function), line
            self.stacks[frames] = len(self.stacks)
            self.add(STACK, self.stacks[frames], *fields)
        return self.stacks[frames]

    def hop(self, address):
        distance, self.last_address = address - self.last_address, address
        return 2 * distance if distance >= 0 else -2 * distance - 1

    def alloc(self, size, stack=(), tag=None, flags=0, address=None, pool=1):
        names, rounding = (self.stack(stack), self.string(tag)), -size % 512
        if address is None:
            address, self.next_address = self.next_address, self.next_address + size + rounding
        self.add(ALLOC, pool, self.hop(address), size, rounding, names[0], 0, flags, names[1])
        return address

    def free(self, address, flags=0):
        self.add(FREE, 1, self.hop(address), flags)

    def step(self, flags=0):
        self.add(STEP, flags)
        self.flush()

    def flush(self):
        self.chunks.append(chunk(self.payload))
        self.payload, self.last_address, self.chunk_time = b"", 0, 0

    def content(self):
        return b"".join([*self.chunks, chunk(self.payload + record(END, 1))])


class Snapshot:
    """The same calls, for a history that marks no steps."""

    def __init__(self, committed=64 * GIB):
        self.committed, self.history, self.live, self.next_address = committed, [], {}, BASE

    def add(self, action, size, stack=(), **fields):
        frames = [{"filename": file, "line": line, "name": name} for file, line, name in stack]
        self.history.append(
            {"action": action, "size": size, "stream": 0, "frames": frames, **fields}
        )

    def alloc(self, size, stack=()):
        address, self.next_address = self.next_address, self.next_address + size + -size % 512
        self.live[address] = size
        self.add("alloc", size, stack, addr=address)
        return address

    def free(self, address, actions=("free_requested", "free_completed")):
        for action in actions:
            self.add(action, self.live[address], addr=address)
        if "free_completed" in actions:
            del self.live[address]

    def step(self):
        pass

    def data(self):
        blocks, end = [], BASE
        for address, size in self.live.items():
            blocks += [gap(address - end), block(size + -size % 512, size)]
            end = address + size + -size % 512
        blocks.append(gap(BASE + self.committed - end))
        return snapshot([segment(0, [item for item in blocks if item["size"]])], self.history)

    def content(self):
        return pickle.dumps(self.data())


def train(trace, steps, also=lambda step: None, width=lambda step: MIB):
    """Weights, optimizer state from the first step on, and four layers of activations."""
    for _ in range(4):
        trace.alloc(2 * MIB, stack_at(10))
    for step in range(1, steps + 1):
        batch = trace.alloc(width(step) // 4, stack_at(19))
        activations = [trace.alloc(width(step), stack_at(20)) for _ in range(4)]
        loss = trace.alloc(4, stack_at(21))
        also(step)
        for address in (loss, *reversed(activations), batch):
            trace.free(address)
        if step == 1:
            trace.alloc(16 * MIB, stack_at(30))
        trace.step()
    return trace


def leaky(trace, steps=10, size=MIB, **options):
    return train(trace, steps, lambda step: trace.alloc(size, stack_at(25)), **options)
