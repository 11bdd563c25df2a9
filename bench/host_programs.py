"""Runs one NumPy program that tempts a caching allocator to hold memory, and prints JSON."""

import argparse
import json
import random
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from host_workload import MIB, allocator_in_use, page_faults, status_bytes

Program = Callable[[int], object]
PROGRAMS: dict[str, Program] = {}


def program(function: Program) -> Program:
    """Its argument is about the most that it holds. What it returns is alive at the end."""
    PROGRAMS[function.__name__] = function
    return function


def dense(size: int) -> Any:
    return np.ones(size, np.uint8)


def barely_used(make: Callable[..., Any], size: int) -> Any:
    array = make(size, np.uint8)
    array[0] = 1
    return array


@program
def sparse(size: int) -> object:
    return [barely_used(np.zeros, MIB * (1 + n % 3)) for n in range(size // MIB // 2)]


@program
def sparse_small(size: int) -> object:
    return [barely_used(np.zeros, MIB // 9) for _ in range(9 * size // MIB)]


@program
def sparse_later(size: int) -> object:
    np.empty(size, np.uint8)
    return [barely_used(np.empty, 3 * MIB) for _ in range(size // MIB // 3)]


@program
def sparse_reuse(size: int) -> object:
    [dense(MIB // 2) for _ in range(2 * size // MIB)]
    return [barely_used(np.zeros, MIB // 2) for _ in range(2 * size // MIB)], dense(size)


@program
def holes(size: int) -> object:
    kept = [(dense(size // 12), dense(3 * MIB)) for _ in range(12)]
    kept = [small for _, small in kept]
    return kept, dense(size)


@program
def holes_later(size: int) -> object:
    barely_used(np.zeros, 4 * size)
    return holes(size)


@program
def phases(size: int) -> object:
    for _ in range(4):
        [dense(MIB // 2) for _ in range(2 * size // MIB)]
        dense(size)
    return dense(size)


@program
def rising(size: int) -> object:
    buffer, kept = dense(1), []
    for _ in range(24):
        buffer = np.concatenate([buffer, dense(size // 48)])
        kept.append(dense(MIB + 4096))
    return buffer, kept


@program
def resized(size: int) -> object:
    buffer, kept = dense(size // 8), []
    for eighths in range(2, 9):
        kept.append(dense(size // 8 + eighths))
        kept[:-1] = []
        buffer.resize(size // 8 * eighths, refcheck=False)
        buffer[:] = 1
    return buffer, kept


@program
def shuffled(size: int) -> object:
    chance = random.Random(0)
    slots = [None] * 48
    for _ in range(400):
        slots[chance.randrange(len(slots))] = dense(int(size / 8 * chance.random() ** 6) + 1)
    return slots


@program
def zeros(size: int) -> object:
    dense(size // 4)
    for _ in range(100):
        array = barely_used(np.zeros, size // 4)
        del array
    return None


@program
def spike(size: int) -> object:
    [dense(size // 16) for _ in range(16)]
    for _ in range(120):
        dense(8000)
        time.sleep(0.1)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", choices=PROGRAMS)
    parser.add_argument("--mib", type=int, default=1024, help="its size")
    arguments = parser.parse_args()
    faults, started = page_faults(), time.process_time()
    alive = PROGRAMS[arguments.program](arguments.mib * MIB)
    figures = {
        "allocator": allocator_in_use(),
        "cpu_seconds": time.process_time() - started,
        "faults": page_faults() - faults,
        "peak_rss_bytes": status_bytes("VmHWM"),
        "last_rss_bytes": status_bytes("VmRSS"),
    }
    del alive
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
