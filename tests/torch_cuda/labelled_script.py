"""Recordings on CUDA, where autograd works on a thread of its own. It needs a card of 560 MiB."""

import gc
import sys
import threading

import torch
from pytest import raises
from torch import nn
from torch.utils.checkpoint import checkpoint
from trace_reader import Trace

import tallyheap

MIB = 1 << 20
PATH = sys.argv[1]
WEIGHTS, GRADIENTS, _, ACTIVATIONS, TEMPORARIES = range(1, 6)
FORWARD, BACKWARD = 1, 2


def functions(record):
    return [frame.function for frame in record.stack if frame.file == __file__]


def layers(count, width):
    return nn.Sequential(*[nn.Linear(width, width, device="cuda") for _ in range(count)])


def learn(loss):
    loss.backward()


def a_failed_backward_pass_has_its_line_and_its_gradients():
    model = layers(6, 4096)
    with tallyheap.record(PATH), raises(torch.OutOfMemoryError):
        learn(model(torch.empty(8, 4096, device="cuda")).sum())
    trace = Trace(PATH)
    failure, gradients = trace.of("OOM")[0], trace.of("ALLOC", requested=64 * MIB, flags=0)
    assert len(gradients) == 2
    for record in (failure, *gradients):
        assert (functions(record)[0], record.memory, record.phase) == (
            "learn",
            TEMPORARIES,
            BACKWARD,
        )
    assert {r.module for r in trace.of("LABEL", memory=GRADIENTS)} >= {
        "Sequential.4",
        "Sequential.5",
    }
    assert len(trace.of("LABEL", memory=WEIGHTS, device="cuda:0")) == 12


def a_checkpoint_has_its_own_frames_above_that_line():
    def block(x):
        return model(x).tanh()

    model = layers(2, 96)
    for is_reentrant in (False, True):
        with tallyheap.record(PATH):
            inputs = torch.empty(7, 96, device="cuda", requires_grad=True)
            learn(checkpoint(block, inputs, use_reentrant=is_reentrant).sum())
        trace = Trace(PATH)
        again = trace.of("ALLOC", memory=ACTIVATIONS, phase=BACKWARD, requested=7 * 96 * 4)
        assert [functions(record)[:2] for record in again] == [["block", "learn"]] * 2
        assert all("learn" in functions(r) for r in trace.of("ALLOC", phase=BACKWARD))


def two_callers_of_backward_never_get_each_others_line():
    def other():
        (torch.empty(7002, device="cuda", requires_grad=True) * 2).sum().backward()

    def start_other(_):
        thread.start()
        while not any(
            f.f_code.co_name == "_engine_run_backward" and key == thread.ident
            for key, f in sys._current_frames().items()
        ):
            thread.join(0.001)

    thread = threading.Thread(target=other)
    with tallyheap.record(PATH):
        hidden = torch.empty(7001, device="cuda", requires_grad=True) * 2
        hidden.register_hook(start_other)
        learn(hidden.sum())
        thread.join()
    for size, stranger in ((7001, "other"), (7002, "learn")):
        records = Trace(PATH).of("ALLOC", phase=BACKWARD, requested=4 * size)
        assert records and not any(stranger in functions(record) for record in records)


def a_whole_step_can_be_captured():
    model, inputs = layers(2, 96), torch.empty(7, 96, device="cuda")
    optimizer, graph = torch.optim.SGD(model.parameters()), torch.cuda.CUDAGraph()
    with tallyheap.record(PATH):
        with torch.cuda.graph(graph):
            for _ in range(3):  # enough for a search for keepers
                learn(model(inputs).sum())
                optimizer.step()
                model(inputs)
        graph.replay()
    captured = [r for r in Trace(PATH).of("ALLOC", module="Sequential.1") if r.private_pool]
    assert len(captured) >= 6


tallyheap.torch.install()
for check in (
    a_failed_backward_pass_has_its_line_and_its_gradients,
    a_checkpoint_has_its_own_frames_above_that_line,
    two_callers_of_backward_never_get_each_others_line,
    a_whole_step_can_be_captured,
):
    check()
    gc.collect()
    torch.cuda.empty_cache()
