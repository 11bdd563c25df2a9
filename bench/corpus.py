"""Turns a folder of traces into files that the harness replays, or makes up a few."""

import json
import random
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MIB, GIB = 1 << 20, 1 << 30
CARD = 80 * GIB
LAG = 1000  # events by which streams run behind the host, as in `tallyheap replay`
WARM_PASS = 10
EXIT_BAD_INPUT = 2


@dataclass(frozen=True)
class Trace:
    file: str
    events: Path
    operations: int
    peak_requested: int
    roomy_capacity: int

    @property
    def name(self) -> str:
        return self.file.removesuffix(".gz").removesuffix(".csv").removesuffix(".pickle")

    @property
    def room(self) -> int:
        return max(CARD, 2 * self.peak_requested // MIB * MIB)

    @property
    def tight_mib(self) -> int:
        return int(self.peak_requested * 1.03 / MIB) + 8

    def workload(self, passes: int) -> list[object]:
        return ["replay", self.events, passes, LAG]


def read_folder(folder: Path, build: Path, scratch: Path) -> list[Trace]:
    """Skips each file that is no trace, and says why."""
    traces = []
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        events = scratch / f"{path.name}.events"
        command = [build / "bench" / "flatten", path, events]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode == EXIT_BAD_INPUT:
            print(f"skipped {path.name}: {done.stderr.strip()}", file=sys.stderr)
        elif done.returncode != 0:
            sys.exit(f"reading {path} ended with status {done.returncode}: {done.stderr}")
        else:
            traces.append(Trace(path.name, events, **json.loads(done.stdout)))
    if not traces:
        sys.exit(f"{folder} holds no trace")
    return traces


class Lifetimes:
    """Writes down allocations and frees as a lifetimes file."""

    def __init__(self) -> None:
        self.now = 0
        self.blocks: list[list[int]] = []

    def alloc(self, size: int) -> int:
        self.now += 1
        self.blocks.append([self.now, 0, size])
        return len(self.blocks) - 1

    def free(self, *blocks: int) -> None:
        for block in blocks:
            self.now += 1
            self.blocks[block][1] = self.now

    def text(self) -> str:
        lines = (
            f"{number},{lower},{upper or self.now + 1},{size}\n"
            for number, (lower, upper, size) in enumerate(self.blocks)
        )
        return "id,lower,upper,size\n" + "".join(lines)


WIDTH, LAYERS, WORDS, ITEM = 1024, 12, 32_000, 4
WEIGHTS = [ITEM * WIDTH * count for count in (3 * WIDTH, WIDTH, 4 * WIDTH, 4 * WIDTH, 1, 1)]


def train(heap: Lifetimes, token_counts: list[int]) -> None:
    """The shapes of a transformer's steps: activations are kept until their gradient is made."""
    for size in 3 * LAYERS * WEIGHTS:
        heap.alloc(size)
    for tokens in token_counts:
        row = ITEM * WIDTH * tokens
        saved = []
        for _ in range(LAYERS):
            temporary = heap.alloc(4 * row)
            saved.append([heap.alloc(size) for size in (3 * row, row, 4 * row, row, ITEM * tokens)])
            heap.free(temporary)
        heap.free(heap.alloc(ITEM * WORDS * tokens), heap.alloc(ITEM * WORDS * tokens))
        gradients = []
        for activations in reversed(saved):
            temporary = heap.alloc(4 * row)
            gradients += [heap.alloc(size) for size in WEIGHTS]
            heap.free(temporary, *activations)
        heap.free(*gradients)


def generate(heap: Lifetimes) -> None:
    """A cache of keys and values that is copied each time that it grows."""
    for size in LAYERS * WEIGHTS:
        heap.alloc(size)
    per_token = 2 * ITEM * WIDTH * 16
    caches = [heap.alloc(per_token) for _ in range(LAYERS)]
    for length in range(2, 400):
        for layer, old in enumerate(caches):
            scores = heap.alloc(ITEM * 256 * length)
            caches[layer] = heap.alloc(per_token * length)
            heap.free(old, scores)


def varying_lengths() -> list[int]:
    chance = random.Random(0)
    return [8 * (64 + int(960 * chance.random())) for _ in range(30)]


SYNTHETIC: dict[str, Callable[[Lifetimes], None]] = {
    "synthetic-train-fixed": lambda heap: train(heap, 10 * [4096]),
    "synthetic-train-varying": lambda heap: train(heap, varying_lengths()),
    "synthetic-generate": generate,
}


def write_synthetic(folder: Path) -> Path:
    folder.mkdir()
    for name, play in SYNTHETIC.items():
        heap = Lifetimes()
        play(heap)
        (folder / f"{name}.csv").write_text(heap.text())
    return folder
