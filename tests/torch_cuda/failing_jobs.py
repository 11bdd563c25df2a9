"""Jobs that run out of memory, each on each allocator, in processes forked from this one.

Usage: failing_jobs.py FOLDER. It gets JOB.ALLOCATOR for each, and facts.json.
"""

import json
import os
import sys
from pathlib import Path

import torch
import torch._dynamo  # which each snapshot would otherwise import anew
from generated.isolate import isolated
from scenarios.rig import MIB, block, set_standin

import tallyheap

CARD = 1024 * MIB


def first_forward():
    """Attention scores come and go, and leave holes that the next layer's do not fit."""
    with torch.device("cuda"):
        layers = [torch.nn.Linear(256, 768) for _ in range(40)]
        x = torch.zeros(4, 2048, 256)
    for layer in layers:
        query, key, value = layer(x).chunk(3, dim=-1)
        x = x + (query @ key.mT / 16).softmax(-1) @ value


def holes():
    """Small blocks pin a large segment, and the rest of it is too short."""
    block(800 * MIB)
    kept = [block(300 * MIB), block(20 * MIB)]
    del kept[0]
    block(600 * MIB)


def capture(*sizes):
    graph = torch.cuda.CUDAGraph()
    # In any other mode, the stand-in refuses the reservation that expandable segments make.
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        for size in sizes:
            block(size).zero_()
    return graph


def live_graph():
    graph = capture(600 * MIB)
    block(600 * MIB)
    graph.replay()


def earlier_graph():
    """Only its memory shows in the history."""
    block(600 * MIB)


def destroyed_graph():
    capture(600 * MIB)
    kept = block(600 * MIB)
    kept.add_(block(600 * MIB))


def several_graphs():
    """It does not fail."""
    graphs = [capture(100, 3 * MIB, 50 * MIB, 70 * MIB), capture(90 * MIB, 30 * MIB)]
    block(200 * MIB)
    graphs[0].replay()


def run(job, allocator, path):
    set_standin("capacity", CARD)
    if allocator == "pytorch-expandable":
        # Otherwise it asks NVML which handles other processes could share.
        os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "0"
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    torch.cuda.synchronize()  # for a context, which a reservation needs
    graph = capture(600 * MIB) if job is earlier_graph else None
    if allocator == "tallyheap":
        recording = tallyheap.record(path)
    else:
        torch.cuda.memory._record_memory_history(stacks="python")
    try:
        job()
        failed = False
    except torch.OutOfMemoryError:
        failed = True
    if allocator == "tallyheap":
        recording.stop()
    else:
        torch.cuda.memory._dump_snapshot(path)
    del graph
    return {"failed": failed, "peak": torch.cuda.max_memory_reserved()}


def main(folder):
    facts = {}
    for job in first_forward, holes, live_graph, earlier_graph, destroyed_graph, several_graphs:
        for allocator in "pytorch", "pytorch-expandable", "tallyheap":
            name = f"{job.__name__}.{allocator}"
            installed = "adapter" if allocator == "tallyheap" else "pytorch"
            result = isolated(installed, run, job, allocator, str(folder / name))
            assert "seen" in result, (name, result)
            facts[name] = result["seen"]
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
