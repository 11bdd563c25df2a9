"""Random programs on PyTorch's own allocator, whose statistics must equal the observer's books.

Usage: observed_programs.py OUTPUT [SEEDS]
"""

import contextlib
import hashlib
import json
import os
import random
import sys
import traceback
from pathlib import Path

import torch
from observe import check_observed_books, run_apart
from scenarios.native_pools import custom_pool, unsplit_pool
from scenarios.rig import MIB, ON_STANDIN, block, cap, held_up

import tallyheap

SETTINGS = {
    "default": "",
    "expandable": "expandable_segments:True",
    "divisions": "roundup_power2_divisions:[2:4,16:8,>:2]",
    "max_split": "max_split_size_mb:32,garbage_collection_threshold:0.6",
    "switching": "",
    "late": "",
    "late_expandable": "expandable_segments:True",
    "history": "",
}
OPERATIONS = 1500


class Program:
    def __init__(self, seed, variant):
        self.random = random.Random(seed)
        self.variant = variant
        self.live = []
        self.streams = [torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
        self.pools = [None] * 8 + [torch.cuda.MemPool()]
        if variant in ("default", "max_split"):
            self.pools += [unsplit_pool(), *([custom_pool()] if ON_STANDIN else [])]
        self.graphs = []
        self.choices = hashlib.sha256()
        self.failures = 0

    def size(self):
        near = self.random.choice([0, 0, MIB, 2 * MIB, 10 * MIB, 19 * MIB, 20 * MIB])
        return max(1, near + self.random.choice([-1, 1]) * int(2 ** self.random.uniform(0, 26)))

    def allocate(self):
        pool = self.random.choice(self.pools)
        route = torch.cuda.use_mem_pool(pool) if pool else contextlib.nullcontext()
        try:
            with torch.cuda.stream(self.random.choice(self.streams)), route:
                self.live.append(block(self.size()))
            # Where the driver puts a segment varies from run to run.
            offset, held = self.live[-1].data_ptr() % (2 * MIB), torch.cuda.memory_reserved()
            self.choices.update(b"%d %d " % (offset, held))
        except torch.OutOfMemoryError:
            self.failures += 1
            del self.live[::2]

    def free(self):
        if self.live:
            self.live.pop(self.random.randrange(len(self.live)))

    def free_in_use(self):
        if self.live:
            stream = self.random.choice(self.streams)
            with held_up(stream) if ON_STANDIN else contextlib.nullcontext():
                self.live.pop().record_stream(stream)

    def capture(self):
        self.graphs = [*self.graphs[-1:], torch.cuda.CUDAGraph()]
        del self.live[::2]
        capturing = torch.cuda.graph(self.graphs[-1], capture_error_mode="relaxed")
        with contextlib.suppress(torch.OutOfMemoryError), capturing:
            self.live.append(block(3 * MIB).add(block(3 * MIB)))

    def switch(self):
        if self.variant == "switching":
            choice = self.random.choice(["True", "False"])
            torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{choice}")
        elif self.variant == "history":
            on = self.random.choice(["all", None])
            torch.cuda.memory._record_memory_history(on, stacks="python", max_entries=50)
            torch.cuda.memory._snapshot()

    def step(self):
        weighted = {
            self.allocate: 100,
            self.free: 70,
            self.free_in_use: 10,
            self.capture: 0.5,
            self.switch: 3,
            torch.cuda.empty_cache: 3,
            torch.cuda.synchronize: 3,
            torch.cuda.reset_peak_memory_stats: 2,
            torch.cuda.reset_accumulated_memory_stats: 1,
            torch.accelerator.reset_peak_memory_stats: 1,
        }
        self.random.choices(list(weighted), list(weighted.values()))[0]()


def run(variant, seed, is_observed, results):
    try:
        torch._C._accelerator_setAllocatorSettings(SETTINGS[variant])
        is_late = variant.startswith("late")
        if is_observed and not is_late:
            tallyheap.torch.observe()
        cap(700 * MIB)
        program = Program(seed, variant)
        torch.cuda.synchronize()
        block(1)
        for _ in range(300 if is_late else 0):
            program.step()
        if is_observed:
            tallyheap.torch.observe()
        if is_late:
            torch.cuda.reset_peak_memory_stats()
            torch.cuda.reset_accumulated_memory_stats()
        for _ in range(OPERATIONS):
            program.step()
            if is_observed:
                check_observed_books("cuda:0")
        results.send({"addresses": program.choices.hexdigest(), "failures": program.failures})
    except Exception:
        results.send({"failed": traceback.format_exc()})


def main(output, seeds="1"):
    # Otherwise expandable segments ask NVML which handles other processes could share.
    os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "0"
    results = {
        f"{variant} {seed}": [run_apart(run, variant, seed, is_on) for is_on in (False, True)]
        for number, variant in enumerate(SETTINGS)
        for seed in range(number * 1000, number * 1000 + int(seeds))
    }
    Path(output).write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
