"""MiniLM with changing lengths in ONNX Runtime, on its own arena and on tallyheap."""

import argparse
import contextlib
import ctypes
import hashlib
import multiprocessing
import os
import random
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy
from allocators import OURS
from confidence import Ratio, ratio
from onnx_session import Session
from pages import add_docs_argument, update_docs
from report import Report, Table, add_build_argument, cell
from verdicts import AT_MOST, Target, exit_if_missed, target_table

MODEL, WIDTH, WORDS = "Xenova/all-MiniLM-L6-v2", 384, 30_522
LENGTHS, REQUESTS_PER_ROUND = range(32, 513, 32), 4
ARENA, NO_PATTERNS = "ONNX Runtime's arena", "The arena without memory patterns"
MIB = 1 << 20


@dataclass
class Answer:
    digest: bytes
    processor_time: float
    wall_time: float
    held: int
    peak_rss: int


def open_session(allocator: str, model: str) -> tuple[Session, Callable[[], int]]:
    """Also gives a reader of the most bytes that the allocator has held."""
    session = Session()
    if allocator == NO_PATTERNS:
        session.call("DisableMemPattern", session.options)
    if allocator != OURS:
        session.load(model)
        return session, lambda: session.statistic("TotalAllocated")  # the arena never shrinks

    import tallyheap
    from tallyheap._library import library, status_call

    install = status_call(library.tally_onnxruntime_install, [ctypes.c_void_p] * 3)
    install(session.base, session.environment, session.options)
    session.load(model)
    return session, lambda: tallyheap.stats().peak_committed_bytes


def answer(session: Session, held: Callable[[], int], batch: int, length: int) -> Answer:
    words = numpy.random.default_rng(length).integers(WORDS, size=(batch, length))
    inputs = {
        "input_ids": words,
        "attention_mask": numpy.ones_like(words),
        "token_type_ids": numpy.zeros_like(words),
    }
    processor, wall = time.process_time(), time.perf_counter()
    output = session.run(inputs, "last_hidden_state", 4 * WIDTH * words.size)
    times = time.process_time() - processor, time.perf_counter() - wall
    [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return Answer(hashlib.sha256(output).digest(), *times, held(), int(peak_kib) << 10)


def serve(allocator: str, model: str, build: Path, pipe: Connection) -> None:
    sys.path.insert(0, str(build / "python"))
    session, held = open_session(allocator, model)
    pipe.send(None)
    with contextlib.suppress(EOFError):
        while True:
            pipe.send(answer(session, held, *pipe.recv()))


def measure(model: str, options: argparse.Namespace) -> dict[str, list[Answer]]:
    """Each allocator has a process. They take turns, so that a slow spell falls on all alike."""
    pipes = {}
    for allocator in ARENA, NO_PATTERNS, OURS:
        pipes[allocator], theirs = multiprocessing.Pipe()
        arguments = allocator, model, options.build, theirs
        spawning = multiprocessing.get_context("spawn")
        spawning.Process(target=serve, args=arguments, daemon=True).start()
        theirs.close()
        pipes[allocator].recv()
    shuffler = random.Random(options.seed)
    lengths = [n for _ in range(options.passes) for n in shuffler.sample(LENGTHS, len(LENGTHS))]
    answers: dict[str, list[Answer]] = {allocator: [] for allocator in pipes}
    for number, length in enumerate(lengths):
        for allocator in list(pipes)[:: -1 if number % 2 else 1]:
            pipes[allocator].send((options.batch, length))
            answers[allocator].append(pipes[allocator].recv())
        if len({each[-1].digest for each in answers.values()}) > 1:
            sys.exit(f"the outputs differ at request {number}, of length {length}")
    return answers


def row(allocator: str, answers: list[Answer]) -> list[str]:
    return [
        allocator,
        cell(answers[-1].held / MIB),
        cell(answers[-1].peak_rss / MIB),
        cell(sum(each.processor_time for each in answers), 2),
        cell(sum(each.wall_time for each in answers), 2),
    ]


def targets(answers: dict[str, list[Answer]]) -> list[Target]:
    def held(allocator: str) -> int:
        return answers[allocator][-1].held

    def rounds(allocator: str, clock: str) -> list[float]:
        times = [getattr(each, clock) for each in answers[allocator]]
        starts = range(0, len(times), REQUESTS_PER_ROUND)
        return [sum(times[start : start + REQUESTS_PER_ROUND]) for start in starts]

    def slowdown(clock: str) -> Ratio:
        return ratio(rounds(OURS, clock), rounds(ARENA, clock))

    return [
        Target("Bytes held, over the arena's", lambda: held(OURS) / held(ARENA), AT_MOST, 0.6, 2),
        Target("Processor time, the same", lambda: slowdown("processor_time"), AT_MOST, 1, 3),
        Target("Wall time, the same", lambda: slowdown("wall_time"), AT_MOST, 1, 3),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    add_docs_argument(parser)
    parser.add_argument("--batch", type=int, default=4, help="the sentences in a request")
    parser.add_argument("--passes", type=int, default=3, help="the requests of each length")
    parser.add_argument("--seed", type=int, default=0, help="for the order of the lengths")
    options = parser.parse_args()
    if min(options.batch, options.passes) < 1:
        parser.error("--batch and --passes must be 1 or more")
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    # Options would change the pool, and NumPy's idle threads would count as processor time.
    os.environ |= {"TALLYHEAP_CONF": "", "OPENBLAS_NUM_THREADS": "1"}
    from huggingface_hub import hf_hub_download

    answers = measure(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    header = ["Allocator", "Held, MiB", "Peak RSS, MiB", "Processor time, s", "Wall time, s"]
    report = Report()
    report.show(Table("onnxruntime", header, [row(*each) for each in answers.items()]))
    report.show(target_table("onnxruntime-targets", targets(answers)))
    if options.update_docs:
        update_docs(report.tables)
    exit_if_missed(report.tables[-1])


if __name__ == "__main__":
    main()
