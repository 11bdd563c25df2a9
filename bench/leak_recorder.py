"""Runs programs of the corpus, each twice, in PyTorch's CUDA build on a GPU or the stand-in.

Usage: leak_recorder.py FOLDER [SET | PROGRAM]...

Writes PROGRAM.tally, a recording on the CPU, PROGRAM.pickle, a snapshot from PyTorch's own CUDA
allocator, and labels.json.
"""

import contextlib
import importlib
import json
import multiprocessing
import pkgutil
import random
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import leak_programs
import torch
import transformers
from leak_programs import PROGRAMS, Program

import tallyheap
import tallyheap.torch

SECONDS_ALLOWED = 300  # the first recording may have to compile the adapter


def run(program: Program, device: str, finish: Callable[[], object]) -> None:
    """Finishes the trace while the program's memory is still live."""
    random.seed(0)
    torch.manual_seed(0)
    warnings.simplefilter("error", FutureWarning)  # the programs must outlast this transformers
    try:
        held = program.body(device)
    except torch.OutOfMemoryError:
        if not program.limit_mib:
            raise
        finish()
        return
    assert not program.limit_mib, "it should have run out of memory"
    finish()
    del held


def record(program: Program, path: Path) -> None:
    tallyheap.torch.install("cpu")
    if program.limit_mib:
        tallyheap.configure(f"limit:{program.limit_mib}MiB")
    recording = tallyheap.record(
        path.with_suffix(".tally"),
        stacks="python" if program.has_stacks else "none",
        last=2 * program.last_allocations,
    )
    run(program, "cpu", recording.stop)


def stop_generation_by_length() -> None:
    """generate() asks the device whether it is done, and the stand-in's kernels compute nothing."""
    criteria, generation = transformers.StoppingCriteriaList, transformers.GenerationMixin
    check, is_done = criteria.__call__, [False]

    def check_and_note(self: Any, text: torch.Tensor, *rest: Any) -> Any:
        is_done.append(text.shape[-1] >= self.max_length)
        return check(self, text, *rest)

    def goes_on(*_: object, **__: object) -> bool:
        return not (is_done and is_done.pop())

    mock.patch.object(criteria, "__call__", check_and_note).start()
    mock.patch.object(generation, "_has_unfinished_sequences", goes_on).start()


def snapshot(program: Program, path: Path) -> None:
    if program.limit_mib:
        card = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((program.limit_mib << 20) / card)
    torch.cuda.memory._record_memory_history(
        context="all" if program.has_stacks else None,
        stacks="python",
        max_entries=3 * program.last_allocations or sys.maxsize,
    )
    dump: Callable[[str], None] = torch.cuda.memory._dump_snapshot
    run(program, "cuda", lambda: dump(f"{path}.pickle"))


def import_models_of(program: Program) -> None:
    """Once, before the forks. transformers loads a model's code when it is first named."""
    for constant in program.body.__code__.co_consts:
        if isinstance(constant, str) and constant[:1].isupper():
            with contextlib.suppress(AttributeError):
                getattr(transformers, constant)


def main(folder: Path, wanted: list[str]) -> None:
    for module in pkgutil.iter_modules(leak_programs.__path__):
        importlib.import_module(f"leak_programs.{module.name}")
    torch.set_num_threads(1)
    torch.backends.cudnn.enabled = False  # the stand-in has too little of it
    importlib.import_module("torch._dynamo")  # as each process's first optimizer would
    stop_generation_by_length()
    labels = {}
    for name, program in PROGRAMS.items():
        set_name = program.body.__module__.rpartition(".")[2]
        if wanted and not {name, set_name} & set(wanted):
            continue
        import_models_of(program)
        for write in (record, snapshot):
            child = multiprocessing.get_context("fork").Process(
                target=write, args=(program, folder / name)
            )
            child.start()
            child.join(SECONDS_ALLOWED)
            if child.exitcode != 0:
                child.kill()
                sys.exit(f"{name}: its {write.__name__} failed")
        labels[name] = {
            "set": set_name,
            "leaks": program.leaks,
            "has_steps": program.has_steps,
            "has_stacks": program.has_stacks,
        }
    (folder / "labels.json").write_text(json.dumps(labels))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
