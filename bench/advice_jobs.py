"""Runs jobs for bench/advice.py on CUDA, each in a forked process, so that all share one import.

Usage: advice_jobs.py FOLDER JOB...

A job is a model and its settings, joined by `+`. It leaves FOLDER/JOB: a recording if `recorded` is
among them, a snapshot from PyTorch's own allocator if `snapshot` is, and else its peak.
"""

import importlib
import multiprocessing
import sys
from pathlib import Path
from typing import Any

import torch
from advice_models import MODELS

STEPS, BATCH = 3, 8


def make_optimizer(model: torch.nn.Module, settings: list[str]) -> Any:
    if "smaller_optimizer" in settings:  # the first of two ranks, whose partner is pretended
        from torch.distributed.optim import ZeroRedundancyOptimizer

        fake = importlib.import_module("torch.testing._internal.distributed.fake_pg")
        torch.distributed.init_process_group("fake", store=fake.FakeStore(), rank=0, world_size=2)
        return ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
    if "sgd" in settings:
        return torch.optim.SGD(model.parameters())
    return torch.optim.AdamW(model.parameters(), fused="fused_optimizer" in settings or None)


def record_history(settings: list[str]) -> None:
    torch.cuda.memory._record_memory_history(stacks="all" if "native" in settings else "python")


def work(name: str, settings: list[str]) -> None:
    make, shape = MODELS[name]
    dtype = torch.bfloat16 if "lower_precision" in settings else torch.float32
    torch.set_default_dtype(dtype)
    with torch.device("cuda"):
        model = make("fused_attention" in settings, "checkpointing" in settings)
    optimizer = make_optimizer(model, settings)
    samples = BATCH // (4 if "small" in settings else 1) // (1 + ("smaller_batch" in settings))
    dtype = dtype if name in ("convnet", "perceptron") else torch.long
    infers = "inference" in settings
    for step in range(STEPS + ("accumulating" in settings)):
        if step == 1 and {"late", "snapshot"} <= set(settings):
            record_history(settings)
        batch = torch.zeros(samples, *shape, dtype=dtype, device="cuda")
        autocast = torch.autocast("cuda", torch.bfloat16, enabled="autocast" in settings)
        with autocast, torch.set_grad_enabled(not infers):
            loss = model(batch)
        if not infers:
            loss.backward()
        if not infers and (step % 2 or "accumulating" not in settings):
            optimizer.step()
            optimizer.zero_grad()


def run(path: Path) -> None:
    name, *settings = path.name.split("+")
    torch.backends.cudnn.enabled = False  # the stand-in lacks its backward passes
    if "recorded" in settings:
        tallyheap = importlib.import_module("tallyheap")
        tallyheap.torch.install()
        with tallyheap.record(path):
            work(name, settings)
    elif "snapshot" in settings:
        if "late" not in settings:
            record_history(settings)
        work(name, settings)
        torch.cuda.memory._dump_snapshot(str(path))  # type: ignore[no-untyped-call]
    else:
        work(name, settings)
        path.write_text(str(torch.cuda.memory_stats()["requested_bytes.all.peak"]))


def main(folder: str, *jobs: str) -> None:
    importlib.import_module("torch._dynamo")  # each optimizer would, and it takes seconds
    for name in {job.split("+")[0] for job in jobs} - {"transformer", "convnet", "perceptron"}:
        with torch.device("meta"):
            MODELS[name][0](False, False)
    for job in jobs:
        child = multiprocessing.get_context("fork").Process(target=run, args=(Path(folder, job),))
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(f"{job} ended with status {child.exitcode}")


if __name__ == "__main__":
    main(*sys.argv[1:])
