"""Runs a program in PyTorch, on whichever allocator the process has."""

import contextlib

import torch
from scenarios import rig

from . import device
from .program import MIB
from .rule import judge

HOLD_CYCLES = 40_000_000  # some tens of milliseconds: a hundred steps or so
# A read copies this much from both ends of a tensor and from each MiB, so from every extent.
SAMPLE = 16
SAMPLES_PER_READ = 32


class WrongBytes(Exception):
    pass


class Executor:
    def __init__(self, program, reads):
        self.program = program
        self.streams = [torch.cuda.default_stream()]
        self.streams += [torch.cuda.Stream() for _ in range(program.streams - 1)]
        self.tensors, self.events, self.pools, self.graphs = {}, {}, {}, {}
        self.samples = device.empty(max(reads, 1) * SAMPLES_PER_READ * SAMPLE)
        self.spans = []  # of `samples`, for each read
        self.owners, self.foreign_uses, self.late_frees = {}, {}, 0

    def on(self, stream):
        return torch.cuda.stream(self.streams[stream])

    def note_use(self, tensor, stream):
        if stream != self.owners[tensor]:
            self.foreign_uses.setdefault(tensor, {})[stream] = self.streams[stream].record_event()

    # Memory

    def alloc(self, tensor, stream, size, pool=None):
        routed = contextlib.nullcontext()
        if pool is not None:
            routed = torch.cuda.use_mem_pool(self.pools[pool])
        with self.on(stream), routed:
            self.tensors[tensor], self.owners[tensor] = device.empty(size), stream

    def write(self, tensor, stream, byte):
        with self.on(stream):
            device.fill(self.tensors[tensor], byte)
        self.note_use(tensor, stream)

    def read(self, tensor, stream):
        source = self.tensors[tensor]
        width = min(SAMPLE, source.nbytes)
        last = source.nbytes - width
        start = end = self.spans[-1].stop if self.spans else 0
        with self.on(stream):
            for offset in (*range(0, last, MIB), last):
                self.samples[end : end + width].copy_(source[offset : offset + width])
                end += width
        self.spans.append(slice(start, end))
        self.note_use(tensor, stream)

    def record_stream(self, tensor, stream):
        self.tensors[tensor].record_stream(self.streams[stream])
        self.foreign_uses.get(tensor, {}).pop(stream, None)

    def free(self, tensor):
        uses = self.foreign_uses.pop(tensor, {}).values()
        if not torch.cuda.is_current_stream_capturing():
            device.stall()  # or the question itself would run the use
            self.late_frees += not all(use.query() for use in uses)
            device.stall(not self.program.queries_advance)
        del self.tensors[tensor]

    def empty_cache(self):
        torch.cuda.empty_cache()

    def new_pool(self, pool, lends):
        self.pools[pool] = torch.cuda.MemPool(use_on_oom=lends)

    def drop_pool(self, pool):
        del self.pools[pool]

    # Order

    def wait(self, stream, other):
        self.streams[stream].wait_stream(self.streams[other])

    def record(self, event, stream):
        self.events.setdefault(event, torch.cuda.Event()).record(self.streams[stream])

    def wait_event(self, stream, event):
        self.streams[stream].wait_event(self.events[event])

    def sync_event(self, event):
        self.events[event].synchronize()

    def sync(self, stream):
        self.streams[stream].synchronize()

    def sync_all(self):
        torch.cuda.synchronize()

    def hold(self, stream):
        device.hold(self.streams[stream], HOLD_CYCLES)

    def progress(self, stream):
        device.progress(self.streams[stream])

    # Graphs

    def capture(self, graph, source, output, stream, fork, scratch, shares, tidy, meanwhile):
        """The graph copies its source to its output through a temporary, and dirties another."""
        pool = None if shares is None else self.graphs[shares].pool()
        captured = self.graphs[graph] = torch.cuda.CUDAGraph()
        if tidy:  # as torch.cuda.graph does
            self.sync_all()
            self.empty_cache()
        copied, staging = self.tensors[source], stream if fork is None else fork
        # Otherwise PyTorch's own cudaMalloc for a stream outside the capture would ruin it.
        mode = "relaxed" if any(step.action == "alloc" for step in meanwhile) else "global"
        with self.on(stream):
            captured.capture_begin(pool, capture_error_mode=mode)
            if fork is not None:
                self.wait(fork, stream)
            with self.on(staging):
                staged = device.empty(copied.nbytes).copy_(copied)
            for step in meanwhile:
                step.apply(self)
            device.fill(device.empty(scratch), 0)
            if fork is not None:
                self.wait(stream, fork)
            self.tensors[output] = device.empty(copied.nbytes).copy_(staged)
            del staged
            captured.capture_end()
        self.owners[output] = stream

    def replay(self, graph, stream):
        with self.on(stream):
            self.graphs[graph].replay()

    def drop_graph(self, graph):
        del self.graphs[graph]


def _limit_memory(program):
    if program.limit_is_capacity and rig.ON_STANDIN:
        rig.set_standin("capacity", program.limit)
    elif program.limit is not None:
        rig.cap(program.limit + 1)  # the fraction is rounded down


def execute(program):
    """Raises unless each read saw what the rule expects. Tells what the run came across."""
    expected = judge(program).expected
    _limit_memory(program)
    device.warm_up()
    device.stall(not program.queries_advance)
    executor = Executor(program, len(expected))
    for number, step in enumerate(program.steps):
        try:
            step.apply(executor)
        except Exception as error:
            error.args = (f"step {number}, {step}: {error}",)
            raise
    torch.cuda.synchronize()
    samples = executor.samples.cpu()
    reads = [(number, step) for number, step in enumerate(program.steps) if step.action == "read"]
    for (number, step), span, byte in zip(reads, executor.spans, expected, strict=True):
        if (seen := sorted(set(samples[span].tolist()))) != [byte]:
            raise WrongBytes(f"step {number}, {step}: saw {seen} and not [{byte}]")
    has_statistics = torch.cuda.get_allocator_backend() != "pluggable"
    retries = rig.stat("num_alloc_retries") if has_statistics else None
    return {"late_frees": executor.late_frees, "retries": retries}
