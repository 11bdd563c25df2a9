"""Trains a transformer on a GPU, with changing sequence lengths, under four allocators.

Prints step time and peak memory, and fails unless all four give identical losses.
"""

import argparse
import json
import os
import random
import statistics
import sys
import time
from typing import Any

from report import Table, add_build_argument, cell, run

MIB = 1 << 20
# The value of PYTORCH_CUDA_ALLOC_CONF for each.
ALLOCATORS = {
    "default": "",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
    "tallyheap": "",
}


def train(allocator: str, steps: int, batch: int) -> dict[str, Any]:
    import torch
    from models import CONTEXT, VOCABULARY, Gpt2

    if allocator == "tallyheap":
        import tallyheap

        tallyheap.torch.install("cuda")
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.set_default_device("cuda")
    model = Gpt2()
    optimizer = torch.optim.AdamW(model.parameters())
    lengths = random.Random(0)
    losses, seconds = [], []
    for _ in range(steps):
        tokens = torch.randint(VOCABULARY, (batch, lengths.randint(CONTEXT // 16, CONTEXT)))
        torch.cuda.synchronize()
        started = time.perf_counter()
        loss = torch.nn.functional.cross_entropy(model(tokens), tokens.roll(-1, dims=1).flatten())
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(float(loss.item()).hex())
        seconds.append(time.perf_counter() - started)
    return {
        "device": torch.cuda.get_device_name(),
        "losses": losses,
        "seconds": seconds,
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
    }


def measure(allocator: str, options: argparse.Namespace) -> Any:
    environment = os.environ | {
        "PYTHONPATH": str(options.build / "python"),
        "PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator],
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # cuBLAS is deterministic only with this
    }
    sizes = [f"--steps={options.steps}", f"--batch={options.batch}"]
    worker = run([sys.executable, __file__, f"--worker={allocator}", *sizes], environment)
    return json.loads(worker.stdout.splitlines()[-1])


def row(allocator: str, result: Any) -> list[str]:
    # The first step loads kernels. The mean keeps the later steps that have to grow the heap.
    later = [1000 * each for each in result["seconds"][1:]]
    times = (cell(average(later), 1) for average in (statistics.mean, statistics.median))
    return [allocator, *times, *(cell(result[peak] / MIB) for peak in ("allocated", "reserved"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument("--steps", type=int, default=100, help="at least 2")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--allocators", nargs="+", choices=ALLOCATORS, default=list(ALLOCATORS))
    parser.add_argument("--worker", choices=ALLOCATORS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.steps < 2 or options.batch < 1:
        parser.error("it takes at least 2 steps, and a batch of at least 1")
    if options.worker:
        print(json.dumps(train(options.worker, options.steps, options.batch)))
        return
    results = {allocator: measure(allocator, options) for allocator in options.allocators}
    header = [
        "Allocator",
        "Mean step, ms",
        "Median, ms",
        "Peak allocated, MiB",
        "Peak reserved, MiB",
    ]
    first, *others = results
    print(f"{results[first]['device']}, {options.steps} steps of batch {options.batch}\n")
    print(Table("", header, [row(*each) for each in results.items()]).markdown(padded=True))
    differing = [each for each in others if results[each]["losses"] != results[first]["losses"]]
    if differing:
        sys.exit(f"The losses under {', '.join(differing)} differ from those under {first}.")
    print("\nThe losses are identical.")


if __name__ == "__main__":
    main()
