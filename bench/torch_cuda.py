"""Trains a transformer on a GPU, with changing lengths, under four allocators and observed.

Prints step time and peak memory, and fails unless all give identical losses. Each check is a
line that starts with `passed`, `failed` or `skipped`, as scripts/check-gpu reads them.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time
from typing import Any

from report import Table, add_build_argument, cell

MIB = 1 << 20
# The value of PYTORCH_CUDA_ALLOC_CONF for each.
ALLOCATORS = {
    "default": "",
    "observed": "",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
    "tallyheap": "",
}


def allocator_in_use() -> str:
    import torch

    backend = torch.cuda.get_allocator_backend()
    if backend != "native":
        return backend
    if "tallyheap" in sys.modules:
        ours = sys.modules["tallyheap"].torch_stats("cuda:0")
        agrees = ours["allocation.all.peak"] and ours.items() <= torch.cuda.memory_stats().items()
        return "observed" if agrees else "an allocator whose statistics differ from the books"
    segments = torch.cuda.memory_snapshot()  # type: ignore[no-untyped-call]
    return "expandable" if any(each["is_expandable"] for each in segments) else "default"


def train(allocator: str, steps: int, batch: int) -> dict[str, Any]:
    import torch
    from models import CONTEXT, VOCABULARY, Gpt2
    from torch.nn import functional

    if allocator == "tallyheap":
        import tallyheap

        tallyheap.torch.install("cuda")
    elif allocator == "observed":
        import tallyheap

        tallyheap.observe()
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.cuda.synchronize()  # makes the context, which the stand-in needs before a reservation
    # Not as the default device: the optimizer would keep its counts there, and wait to read each.
    card = torch.device("cuda")
    with card:
        model = Gpt2()
    optimizer = torch.optim.AdamW(model.parameters())
    lengths = random.Random(0)
    losses, seconds = [], []
    for _ in range(steps):
        shape = (batch, lengths.randint(CONTEXT // 16, CONTEXT))
        tokens = torch.randint(VOCABULARY, shape, device=card)
        torch.cuda.synchronize()
        started = time.perf_counter()
        with card:
            loss = functional.cross_entropy(model(tokens), tokens.roll(-1, dims=1).flatten())
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(float(loss.item()).hex())
        seconds.append(time.perf_counter() - started)
    return {
        "device": torch.cuda.get_device_name(),
        "allocator": allocator_in_use(),
        "losses": losses,
        "seconds": seconds,
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
    }


def measure(allocator: str, options: argparse.Namespace) -> Any:
    """None if it failed. The others are still worth measuring."""
    path = [str(options.build / "python"), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator],
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # cuBLAS is deterministic only with this
    }
    environment.pop("PYTORCH_ALLOC_CONF", None)
    sizes = [f"--steps={options.steps}", f"--batch={options.batch}"]
    command = [sys.executable, __file__, f"--worker={allocator}", *sizes]
    worker = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    return json.loads(worker.stdout.splitlines()[-1]) if worker.returncode == 0 else None


def row(allocator: str, result: Any) -> list[str]:
    # The first step loads kernels. The mean keeps the later steps that have to grow the heap.
    first, *later = (1000 * each for each in result["seconds"])
    times = (first, statistics.mean(later), statistics.median(later), max(later))
    peaks = (cell(result[peak] / MIB) for peak in ("allocated", "reserved"))
    return [allocator, *(cell(each, 1) for each in times), *peaks]


def conclude(check: str, trouble: str | None) -> bool:
    print(f"failed   {check}: {trouble}" if trouble else f"passed   {check}")
    return trouble is None


def trouble_with_run(allocator: str, result: Any) -> str | None:
    if result is None:
        return "the program failed"
    return None if result["allocator"] == allocator else f"it ran on {result['allocator']}"


def trouble_with_losses(losses: list[str], wanted: list[str]) -> str | None:
    # Allocators would also agree on a run that computes nothing.
    if not all(math.isfinite(float.fromhex(each)) for each in losses) or len(set(losses)) == 1:
        return "they are constant, or not finite"
    differing = [step for step, loss in enumerate(losses) if loss != wanted[step]]
    return f"they differ from step {differing[0]} on" if differing else None


def compare_losses(results: dict[str, Any]) -> bool:
    first, *others = results
    wanted = results[first]["losses"]
    troubles = {each: trouble_with_losses(results[each]["losses"], wanted) for each in others}
    agree = [conclude(f"losses of {each} equal to {first}'s", troubles[each]) for each in others]
    return all(agree)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument("--steps", type=int, default=100, help="at least 2")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--allocators", nargs="+", choices=ALLOCATORS, default=list(ALLOCATORS))
    parser.add_argument("--standin", action="store_true", help="leave out what it cannot run")
    parser.add_argument("--worker", choices=ALLOCATORS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.steps < 2 or options.batch < 1:
        parser.error("it takes at least 2 steps, and a batch of at least 1")
    if options.worker:
        print(json.dumps(train(options.worker, options.steps, options.batch)))
        return
    results, all_ran = {}, True
    for allocator in options.allocators:
        if options.standin and allocator == "cudaMallocAsync":
            print("skipped  training on cudaMallocAsync: the stand-in does not have it")
            continue
        result = measure(allocator, options)
        if conclude(f"training on {allocator}", trouble_with_run(allocator, result)):
            results[allocator] = result
        else:
            all_ran = False
    if not results:
        sys.exit(1)
    times = ["First step, ms", "Later: mean", "Median", "Slowest"]
    header = ["Allocator", *times, "Peak allocated, MiB", "Peak reserved, MiB"]
    device = next(iter(results.values()))["device"]
    print(f"\n{device}, {options.steps} steps of batch {options.batch}\n")
    print(Table("", header, [row(*each) for each in results.items()]).markdown(padded=True))
    print()
    if options.standin:
        print("skipped  identical losses: the stand-in's kernels compute nothing")
    sys.exit(0 if (options.standin or compare_losses(results)) and all_ran else 1)


if __name__ == "__main__":
    main()
