"""Runs one workload on whatever allocator this process has, and prints its figures as JSON."""

import json
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

MIB = 1 << 20
WARM_UP_STEPS = 2
TIMED_STEPS = {"resnet18": 3, "gpt2": 3, "numpy-64MiB": 15, "numpy-2MiB": 600}


def numpy_step(array_bytes: int) -> Callable[[], float]:
    import numpy as np

    random = np.random.default_rng(0)
    a, b = random.random(array_bytes // 8), random.random(array_bytes // 8)

    def step() -> float:
        product = a * b
        return float(((product + a) * (product - b)).sum())

    return step


def prepare(name: str) -> Callable[[], float]:
    # Each framework is imported only by the workloads that use it, since it counts towards RSS.
    if name.startswith("numpy-"):
        return numpy_step(int(name.removeprefix("numpy-").removesuffix("MiB")) * MIB)
    from models import training_step

    return training_step(name)


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def status_bytes(field: str) -> int:
    # Unlike VmHWM, ru_maxrss would include the peak of the process that started this one.
    [kibibytes] = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def allocator_in_use() -> str:
    tallyheap = sys.modules.get("tallyheap")
    if tallyheap and tallyheap.stats().peak_requested_bytes > MIB:
        return "tallyheap"
    loaded = re.search(r"lib(tcmalloc|jemalloc)", Path("/proc/self/maps").read_text())
    return loaded[1] if loaded else "glibc"


def main(name: str) -> None:
    step = prepare(name)
    for _ in range(WARM_UP_STEPS):
        result = step()
    faults_before = page_faults()
    seconds = []
    for _ in range(TIMED_STEPS[name]):
        started = time.perf_counter()
        result = step()
        seconds.append(time.perf_counter() - started)
    figures = {
        "allocator": allocator_in_use(),
        "seconds": statistics.median(seconds),
        "faults": (page_faults() - faults_before) / len(seconds),
        "peak_rss_bytes": status_bytes("VmHWM"),
        "result": result,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1])
