"""Recorded PyTorch programs that check their own traces. As a program, it runs each in a fork."""

import copy
import gc
import inspect
import itertools
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections import Counter, deque
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
import torch._dynamo
from pytest import approx, raises
from torch import distributed, nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.fsdp import fully_shard
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from trace_reader import Trace

import tallyheap

KIB, MIB = 1 << 10, 1 << 20
WEIGHTS, GRADIENTS, OPTIMIZER, ACTIVATIONS, TEMPORARIES = range(1, 6)
FORWARD, BACKWARD, UPDATE = range(1, 4)
CASES = []


def case(function):
    CASES.append(function)
    return function


def report():
    command = [Path(tallyheap.__file__).with_name("bin") / "tallyheap", "report", "t", "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


def kinds(moment="peak"):
    return {row["kind"]: row["bytes"] for row in report()[moment]["kinds"]}


def labels_of(size):
    return {(r.memory, r.phase, r.module) for r in Trace("t").of("ALLOC", requested=size)}


def relabelled(kind):
    return {record.module for record in Trace("t").of("LABEL", memory=kind)}


def weight_bytes(model):
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


class Net(nn.Module):
    """With `batch()`, the outputs of its three layers have sizes that nothing else has."""

    HIDDEN, OUTPUT = 7 * 96 * 4, 7 * 24 * 4

    def __init__(self, width=96):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(32, width), nn.Tanh())
        self.head = nn.Linear(width, 24)

    def forward(self, x):
        return self.head(self.body(x))


def batch(rows=7):
    return torch.randn(rows, 32)


def train(model, steps=2, forward=None, optimizer=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    losses = []
    for _ in range(steps):
        loss = (forward or model)(batch()).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


# ---- Agreement with PyTorch's own tracker ----


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 256, 0.0, "gelu", batch_first=True)
    model = nn.Sequential(
        nn.Embedding(500, 64), nn.TransformerEncoder(layer, 3), nn.Linear(64, 500)
    )
    return model, lambda rows: torch.randint(500, (rows, 32)), lambda x: x.flatten()


def convolutional_net():
    def stage(inputs, outputs):
        layers = nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
        return nn.Sequential(*layers, nn.MaxPool2d(2))

    head = nn.Flatten(), nn.Linear(64 * 16, 256), nn.ReLU(), nn.Linear(256, 10)
    model = nn.Sequential(stage(3, 16), stage(16, 32), stage(32, 64), *head)
    return model, lambda rows: torch.randn(rows, 3, 32, 32), lambda x: torch.zeros(len(x)).long()


def both_peaks(make, rows, spiked=None):
    """A spike puts the peak where the parameter of that number gets its gradient."""

    def run(before_step):
        model, make_inputs, targets_of = make()
        inputs, optimizer = make_inputs(rows), torch.optim.AdamW(model.parameters())
        targets = targets_of(inputs)
        if spiked is not None:
            [*model.parameters()][spiked].register_hook(spike)
        for _ in range(2):
            before_step(model, optimizer, inputs, targets)
            functional.cross_entropy(model(inputs).flatten(0, -2), targets).backward()
            optimizer.step()
            optimizer.zero_grad()

    def spike(_):
        torch.empty(4 * MIB)

    def track(*things):
        tracker.reset_mod_stats()
        tracker.track_external(*things)

    with tallyheap.record("t", stacks="none"):
        run(lambda *_: None)
    with MemTracker() as tracker:
        run(track)
    peak = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]
    names = {"gradients": "Gradient", "optimizer": "Optstate", "activations": "Activation"}
    names |= {"temporaries": "Temp", "other": "Other"}
    theirs = {ours: peak[name] for ours, name in names.items()}
    return kinds(), theirs | {"weights": peak["Parameter"] + peak["Buffer"]}


def agree(*arguments):
    ours, theirs = both_peaks(*arguments)
    assert sum(ours.values()) == approx(sum(theirs.values()), rel=0.02)
    return ours, theirs


def agree_in_each_kind(*arguments):
    ours, theirs = agree(*arguments)
    assert ours == approx(theirs, rel=0.02, abs=KIB), (ours, theirs)


@case
def a_transformer_agrees_with_memtracker_in_an_update():
    agree_in_each_kind(transformer, 1)


@case
def a_transformer_agrees_with_memtracker_in_a_backward_pass():
    agree_in_each_kind(transformer, 32)


@case
def a_convolutional_net_agrees_with_memtracker_in_an_update():
    agree_in_each_kind(convolutional_net, 1)


@case
def a_convolutional_net_agrees_with_memtracker_between_operators_of_a_backward_pass():
    agree_in_each_kind(convolutional_net, 32, 9)


@case
def a_convolutional_net_has_the_peak_of_memtracker():
    """But within a convolution, whose workspace MemTracker does not see, so the kinds differ."""
    agree(convolutional_net, 32)


# ---- Labels ----


@case
def each_block_has_its_phase_and_its_module():
    with tallyheap.record("t"):
        train(Net())
        torch.empty(7001, dtype=torch.uint8)
    assert labels_of(Net.HIDDEN) == {
        (ACTIVATIONS, FORWARD, "Net.body.0"),
        (ACTIVATIONS, FORWARD, "Net.body.1"),
        (TEMPORARIES, BACKWARD, None),
    }
    assert (ACTIVATIONS, FORWARD, None) in labels_of(Net.OUTPUT)  # the loss
    assert (OPTIMIZER, UPDATE, None) in labels_of(32 * 96 * 4)
    assert labels_of(7001) == {(0, 0, None)}
    for kind in (WEIGHTS, GRADIENTS, OPTIMIZER):
        assert relabelled(kind) == {"Net.body.0", "Net.head"}


def die_in_the_first_forward_pass(last, run):
    model, unused = Net(4096), Net(2048)
    inputs = batch(4096)
    tallyheap.configure("limit:32MiB")
    with tallyheap.record("t", last=last), raises(torch.OutOfMemoryError):
        run(model, inputs)
    assert kinds("oom")["weights"] == weight_bytes(model) + weight_bytes(unused)
    assert kinds("oom")["other"] == inputs.nbytes
    [failure] = Trace("t").of("OOM")
    assert (failure.memory, failure.module) == (ACTIVATIONS, "Net.body.0")
    assert "Net#2.head" in relabelled(WEIGHTS)


@case
def weights_are_known_if_the_first_request_fails():
    die_in_the_first_forward_pass(0, nn.Module.__call__)


@case
def a_short_flight_recorder_knows_the_whole_of_a_model_whose_forward_is_called_directly():
    die_in_the_first_forward_pass(1, Net.forward)


@case
def weights_are_known_if_the_process_is_killed_in_its_first_forward_pass():
    model = Net(4096)
    if os.fork() == 0:
        tallyheap.record("t")
        model.head.register_forward_pre_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        model(batch(4096))
    os.wait()
    assert kinds()["weights"] == weight_bytes(model)


@case
def weights_are_known_if_the_model_never_runs():
    with tallyheap.record("t"):
        model = Net(4096)
        torch.empty(MIB)
    assert kinds()["weights"] == weight_bytes(model)


@case
def a_model_that_is_cast_is_counted_again():
    with tallyheap.record("t"), torch.no_grad():
        model = Net(4096)
        model(batch())
        size = weight_bytes(model.double())
        model(batch(512).double())
        del model
    assert kinds()["weights"] == size


@case
def odd_models_are_labelled_and_a_half_built_one_is_passed_over():
    wreck = nn.Linear(3, 3)
    wreck._buffers["none"] = "no tensor"
    with tallyheap.record("t"):
        model = nn.Sequential(nn.Embedding(99, 8, sparse=True), nn.LazyLinear(8), nn.Linear(8, 8))
        model.append(nn.Linear(8, 8))
        model[3].weight = model[2].weight
        for _ in range(2):
            model(torch.arange(5)).sum().backward()
    assert relabelled(GRADIENTS) == {f"Sequential.{number}" for number in range(4)}
    assert Trace("t").of("LABEL", memory=WEIGHTS, size=8 * 8 * 4, module="Sequential.2")
    assert not Trace("t").of("LABEL", memory=WEIGHTS, size=8 * 8 * 4, module="Sequential.3")


@case
def a_flight_recorder_keeps_the_kinds_of_old_blocks():
    with tallyheap.record("t", last=20):
        model = Net()
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        train(model, optimizer=optimizer)
        model(batch()).sum().backward()
        for _ in range(20):
            torch.empty(1)
    peak = kinds()
    assert peak["weights"] == peak["gradients"] == peak["optimizer"] == weight_bytes(model)


@case
def a_closure_and_a_failed_update_leave_the_right_phases():
    def closure():
        loss = model(batch()).square().sum()
        loss.backward()
        return loss

    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    with tallyheap.record("t"):
        optimizer.step(closure)
        with raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        closure()
        torch.empty(7001, dtype=torch.uint8)
    assert {kind for kind, _, _ in labels_of(Net.OUTPUT)} == {ACTIVATIONS, TEMPORARIES}
    assert (OPTIMIZER, UPDATE, None) in labels_of(32 * 96 * 4)
    assert labels_of(7001) == {(0, 0, None)}


@case
def data_is_no_activation_after_several_backward_passes_of_one_forward_pass():
    model = Net()
    optimizers = [torch.optim.SGD(part.parameters()) for part in (model.body, model.head)]
    with tallyheap.record("t"):
        for _ in range(3):
            inputs = batch(11).requires_grad_()
            hidden = model.body(inputs)
            outputs = model.head(hidden.detach())
            (slope,) = torch.autograd.grad(hidden.sum(), inputs, create_graph=True)
            for loss, optimizer in zip((slope.norm(), outputs.sum()), optimizers, strict=True):
                loss.backward()
                optimizer.step()
            torch.ones(7001, dtype=torch.uint8)
    assert labels_of(7001) == {(0, 0, None)}


@case
def a_program_without_modules_has_activations_from_its_first_step():
    for steps in (1, 3):
        with tallyheap.record("t"):
            weights, data = torch.randn(32, 512, requires_grad=True), batch(8192)
            optimizer = torch.optim.SGD([weights])
            for step in range(steps):
                (data[: 256 << step] @ weights).tanh().sum().backward()
                optimizer.step()
        peak = kinds()
        assert (peak["weights"], peak["other"]) == (weights.nbytes, approx(data.nbytes, abs=64))
        assert peak["activations"] == approx((256 << step) * 512 * 4, abs=64)
        del weights, data, optimizer


@case
def weights_that_are_mapped_from_a_file_are_warned_of():
    torch.save(Net(4096).state_dict(), "weights")
    with tallyheap.record("t"):
        with torch.device("meta"):
            model = Net(4096)
        model.load_state_dict(torch.load("weights", mmap=True), assign=True)
        for _ in range(3):
            model(batch())
    [warning] = report()["warnings"]
    assert warning.startswith(f"{weight_bytes(model) / KIB:.2f} KiB of weights are in none")


@case
def tensors_that_are_deep_copied_are_in_the_figures():
    model = Net()
    with tallyheap.record("t"):
        saved = copy.deepcopy(model.state_dict())
    assert report()["peak"]["requested_bytes"] == approx(2 * weight_bytes(model), abs=16)
    assert torch.equal(saved["head.weight"], model.head.weight)


@case
def a_storage_is_made_in_each_of_its_ways():
    storages = [
        torch.UntypedStorage(100),
        torch.UntypedStorage(size=200, device="cpu"),
        torch.UntypedStorage([1, 2, 3], device=torch.device("cpu")),
        torch.UntypedStorage(device=None).resize_(4000),
        torch.UntypedStorage(50_000, device="meta"),
    ]
    assert tallyheap.stats()["requested_bytes"] == 4303
    assert pickle.loads(pickle.dumps(storages[2].clone().byte())).tolist() == [1, 2, 3]
    assert storages[0].share_memory_().is_shared()
    with raises(RuntimeError, match="nowhere"):
        torch.UntypedStorage(1, device="nowhere")


@case
def weights_within_an_array_are_not_warned_of():
    with tallyheap.record("t"):
        model = nn.Linear(32, 4096, bias=False)
        model.weight.data = torch.from_numpy(np.ones((4097, 32), np.float32)[1:])
        model(batch())
    assert not report()["warnings"]


# ---- The program does not notice ----


@case
def results_are_the_same_and_a_checkpoint_is_recomputed_as_activations():
    for is_reentrant in (False, True):

        def run(is_reentrant=is_reentrant):
            torch.manual_seed(0)
            model = Net()
            forward = partial(checkpoint, model, use_reentrant=is_reentrant)
            return train(model, 3, lambda x: forward(x.requires_grad_()))

        with tallyheap.record("t"):
            recorded = run()
        assert recorded == run()
        assert (ACTIVATIONS, BACKWARD, "Net.body.1") in labels_of(Net.HIDDEN)
        assert relabelled(GRADIENTS) == {"Net.body.0", "Net.head"}
        gc.collect()


@case
def nothing_is_kept_alive():
    def run():
        model, inputs = Net(), batch()
        train(model, 8)
        inputs = None
        assert tallyheap.stats()["requested_bytes"] == weight_bytes(model), inputs
        return weakref.ref(model)

    train(Net())  # the first optimizer imports much, and leaves cycles
    gc.collect()
    gc.disable()
    with tallyheap.record("t"):
        assert run()() is None
        assert tallyheap.stats()["requested_bytes"] == 0
    assert Trace("t").of("KEEPER")


@case
def a_search_that_runs_out_of_time_keeps_no_variables_alive():
    def fit(tensor):
        next(tallyheap._keepers._locals(are_the_programs=True))

    gc.disable()
    fit(torch.ones(3))
    assert tallyheap.stats()["requested_bytes"] == 0


def signal_within(name, occurrence):
    """Has SIGUSR1 arrive as the package enters a function of that name."""
    calls = itertools.count(1)

    def on_call(frame, event, _):
        code = frame.f_code
        is_it = event == "call" and code.co_name == name and "/tallyheap/_" in code.co_filename
        if is_it and next(calls) == occurrence:
            signal.raise_signal(signal.SIGUSR1)

    sys.setprofile(on_call)


@case
def what_a_signal_handler_raises_reaches_the_program():
    def time_out(*_):
        raise RuntimeError("timed out")

    signal.signal(signal.SIGUSR1, time_out)
    for name in "_review", "count_optimizer", "_label_gradient", "_visit_tensor", "_follow_graph":
        model, loss = Net(), batch().requires_grad_().sum()
        with tallyheap.record("t"), raises(RuntimeError, match="timed out"):
            signal_within(name, 1)
            train(model, 5)
    assert loss.grad_fn


@case
def a_recording_can_be_stopped_while_its_optimizer_hooks_run():
    model = Net()
    for name in "_before_update", "_after_update", "after_update":
        recording = tallyheap.record("t")
        signal.signal(signal.SIGUSR1, lambda *_, recording=recording: recording.stop())
        signal_within(name, 2)
        train(model, 3)
        assert Trace("t").of("END")


@case
def an_optimizer_need_not_be_hashable():
    class Compared(torch.optim.Adam):
        def __eq__(self, other):
            return self.defaults == other.defaults

        __hash__ = None

    models = Net(), Net()
    optimizers = [Compared(model.parameters()) for model in models]
    with tallyheap.record("t"):
        for _ in range(3):
            for model, optimizer in zip(models, optimizers, strict=True):
                train(model, 1, optimizer=optimizer)
    assert len(Trace("t").of("STEP")) == 3
    assert "Net#2.head" in relabelled(OPTIMIZER)


@case
def backward_passes_are_followed_after_pytorch_has_patched_its_own_entry():
    original = torch.autograd._engine_run_backward
    with tallyheap.record("t"):
        with torch.compiler._patch_engine_backward():
            inspect.signature(torch.autograd._engine_run_backward)
        train(Net())
    assert (TEMPORARIES, BACKWARD, None) in labels_of(Net.HIDDEN)
    assert torch.autograd._engine_run_backward is torch.autograd.graph._engine_run_backward
    assert torch.autograd._engine_run_backward is original


@case
def no_hook_is_left_and_a_second_recording_has_its_own():
    def hooks():
        optimizers = sys.modules["torch.optim.optimizer"]
        return (
            [each._post_accumulate_grad_hooks for each in model.parameters()],
            [each for each in gc.get_objects() if type(each).__name__ == "_GradientHook"],
            len(optimizers._global_optimizer_pre_hooks),
            len(optimizers._global_optimizer_post_hooks),
            torch.autograd._engine_run_backward,
            weakref.getweakrefcount(model),
        )

    model = Net()
    before = hooks()
    for _ in range(2):
        with tallyheap.record("t"):
            train(model)
        assert relabelled(GRADIENTS) == {"Net.body.0", "Net.head"}
        train(model)
        assert hooks() == before


@case
def a_model_can_be_pickled_copied_swapped_traced_and_exported():
    model = Net()
    pickled = len(pickle.dumps(model))
    torch.__future__.set_swap_module_params_on_conversion(True)
    with tallyheap.record("t"):
        train(model)
        model.double()(batch().double()).sum().backward()
        model.float().zero_grad()
        assert len(pickle.dumps(model)) == approx(pickled, abs=16)  # it holds addresses
        twin, inputs = copy.deepcopy(model), batch()
        assert twin.head.weight._post_accumulate_grad_hooks is None
        others = [
            twin,
            torch.fx.symbolic_trace(model),
            torch.export.export(model, (inputs,)).module(),
        ]
        assert all(torch.equal(other(inputs), model(inputs)) for other in others)
        torch.func.vmap(torch.func.grad(lambda x: twin(x).sum()))(inputs)
        with torch.inference_mode():
            Net()(inputs)


@case
def the_programs_own_gradient_hooks_run_whenever_they_are_added():
    model, seen = Net(), []
    torch.__future__.set_swap_module_params_on_conversion(True)
    model.body[0].bias.register_post_accumulate_grad_hook(lambda _: seen.append("before"))
    with tallyheap.record("t"):
        model(batch())
        model.body[0].weight.register_post_accumulate_grad_hook(lambda _: seen.append("during"))
        model.head.float()
        model.head.bias.register_post_accumulate_grad_hook(lambda _: seen.append("after a swap"))
        train(model, 1)
    train(model, 1)
    assert Counter(seen) == {"before": 2, "during": 2, "after a swap": 2}


@case
def modes_see_no_more_calls_and_tracebacks_no_more_frames():
    class Calls(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    def run():
        with Calls():
            train(Net(), 5)
        with raises(RuntimeError) as forward:
            Net()(torch.ones(3))
        with raises(RuntimeError) as backward:
            torch.ones(1).backward()
        seen.extend(frame.name for frame in (*forward.traceback, *backward.traceback))

    seen = []
    run()
    plain, seen = seen, []
    with tallyheap.record("t"):
        run()
    assert seen == plain


@case
def a_transformer_layer_keeps_its_fast_path():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    fused, calls = torch._transformer_encoder_layer_fwd, []
    torch._transformer_encoder_layer_fwd = lambda *given: calls.append(1) or fused(*given)
    with tallyheap.record("t"), torch.no_grad():
        layer(torch.ones(2, 5, 32))
    assert calls == [1]


class Broken(Net):
    def forward(self, x):
        hidden = self.body(x)
        torch._dynamo.graph_break()
        return self.head(hidden)


def compiling(run):
    """What torch.compile makes of `run`, which gets a function to compile with."""
    graphs = []

    def backend(graph, _):
        graphs.append(len(graph.graph.nodes))
        return graph

    torch.manual_seed(0)
    result = run(partial(torch.compile, backend=backend))
    torch._dynamo.reset()
    return result, graphs


@case
def torch_compile_makes_the_same_graphs():
    def run(compile):
        whole, broken = Net(), Broken()
        optimizer = torch.optim.SGD(broken.parameters(), momentum=0.9)
        losses = train(compile(whole, fullgraph=True))

        @compile
        def step(x):
            broken(x).sum().backward()
            optimizer.step()

        for _ in range(3):
            step(batch())
        return losses, broken.head.bias.tolist()

    plain = compiling(run)
    gc.collect()
    with tallyheap.record("t"):
        assert compiling(run) == plain
    assert (ACTIVATIONS, FORWARD, "Net") in labels_of(Net.HIDDEN)
    assert relabelled(GRADIENTS) >= {"Net.head", "Broken.head"}
    assert relabelled(WEIGHTS) == {"Net.body.0", "Net.head", "Broken.body.0", "Broken.head"}
    assert (OPTIMIZER, UPDATE, None) in labels_of(32 * 96 * 4)
    assert len(Trace("t").of("STEP")) == 5


@case
def a_step_mark_in_a_compiled_function_compiles_nothing_more():
    def run(compile):
        @compile
        def step(x):
            tallyheap.step()
            return x + 1

        torch._dynamo.utils.counters.clear()
        for _ in range(10):
            step(batch())
        return torch._dynamo.utils.counters["frames"]["total"]

    plain_frames, plain_graphs = compiling(run)
    with tallyheap.record("t"):
        frames, graphs = compiling(run)
    assert frames <= plain_frames
    assert graphs == plain_graphs
    assert len(Trace("t").of("STEP")) == 10


@case
def starting_and_stopping_recompiles_nothing():
    model = torch.compile(Broken(), backend="eager")
    train(model)
    with torch.compiler.set_stance("fail_on_recompile"):
        with tallyheap.record("t"):
            train(model, 5)
        train(model)
    assert relabelled(WEIGHTS) == {"Broken.body.0", "Broken.head"}


@case
def compiled_autograd_keeps_one_whole_graph():
    model = Net()
    compiler = torch.compile(backend="eager", fullgraph=True)
    with tallyheap.record("t"), torch._dynamo.compiled_autograd._enable(compiler):
        train(model)
    assert relabelled(GRADIENTS) == {"Net.body.0", "Net.head"}


def alone():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)


@case
def ddp_gives_the_same_results_and_its_buckets_are_no_activations():
    def run():
        torch.manual_seed(0)
        return train(nn.parallel.DistributedDataParallel(Net()), 3)

    alone()
    with tallyheap.record("t"):
        recorded = run()
    assert recorded == run()
    assert relabelled(GRADIENTS) == {"Net.body.0", "Net.head"}
    assert ACTIVATIONS not in {kind for kind, _, _ in labels_of(weight_bytes(Net()))}


@case
def fsdp_gives_the_same_results_and_its_gathered_weights_are_weights():
    def run():
        torch.manual_seed(0)
        model = Net()
        fully_shard(model.body)
        return train(fully_shard(model), 3)

    alone()
    with tallyheap.record("t"):
        recorded = run()
    assert recorded == run()
    assert len(Trace("t").of("LABEL", memory=WEIGHTS, size=32 * 96 * 4)) >= 1 + 3
    assert "FSDPNet.head" in relabelled(GRADIENTS) & relabelled(OPTIMIZER)


@case
def threads_have_phases_of_their_own():
    def load(*_):
        thread = threading.Thread(target=partial(torch.empty, 7001, dtype=torch.uint8))
        thread.start()
        thread.join()

    model = Net()
    model.head.register_forward_hook(load)
    model.head.weight.register_hook(load)
    with tallyheap.record("t"):
        train(model)
    assert labels_of(7001) == {(0, 0, None)}


@case
def a_second_recording_frees_no_hook_that_another_thread_may_be_running():
    def tables():
        hooks = [each for each in gc.get_objects() if type(each).__name__ == "_GradientHook"]
        return [hook.handle.hooks_dict_ref for hook in hooks]

    model = Net()
    with tallyheap.record("t"):
        train(model)
        first = tables()
    with tallyheap.record("t"):
        train(model)
    assert [table() for table in first] == [{}] * 4


@case
def no_backward_pass_begins_while_its_graph_is_searched():
    def on_call(frame, event, _):
        if event == "call" and frame.f_code.co_name == "saved_by" and not seen:
            thread.start()
            thread.join(0.2)
            seen.append(inputs.grad)

    inputs, seen = batch().requires_grad_(), []
    loss = inputs.exp().sum()
    thread = threading.Thread(target=loss.backward)
    with tallyheap.record("t"):
        sys.setprofile(on_call)
    thread.join()
    assert seen == [None]
    assert inputs.grad is not None


@case
def a_gradient_that_another_thread_is_freeing_is_not_read():
    def look():
        with tallyheap.record("t"):
            for _ in range(4):
                model(batch())

    def on_another_thread(_):
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()

    model = Net()
    model(batch()).sum().backward()
    # PyTorch lets go of the GIL while `.grad` still gives the tensor that is dying.
    watcher = weakref.ref(model.head.weight.grad, on_another_thread)
    model.zero_grad()
    assert watcher() is None
    assert not relabelled(GRADIENTS)
    assert not any("gradient" in description for description in keepers())


# ---- Keepers ----


def keepers():
    return Counter(record.description for record in Trace("t").of("KEEPER"))


class Entry:
    __slots__ = ("value",)

    def __init__(self):
        self.value = torch.ones(3)


@lru_cache
def mask(length):
    return torch.ones(length + 1)


history = {"arrays": []}


@case
def keepers_are_named():
    def make_hook():
        seen = []
        return lambda _, inputs, output: seen.append(output.detach())

    with tallyheap.record("t"):
        model, losses, entries, total = Net(), [], deque(), 0
        model.cache = {}
        model.head.register_forward_hook(make_hook())
        for step in range(3):
            loss = torch.ones(1)
            losses.append(loss)
            entries.append(Entry())
            history["arrays"].append(np.ones(9)[1:])
            model.cache[step] = torch.ones(2)
            mask(step)
            total = total + model(batch()).sum()
    here = "of keepers_are_named() in labelled_programs.py"
    assert {
        f"the list `losses` {here}": 3,
        f"the deque `entries` {here}": 3,
        "the dict `history` in labelled_programs.py": 3,
        "attribute `cache` of Net": 3,
        "the cache of `mask` in __main__": 3,
        "the list `seen` of <lambda>()": 3,
        f"the autograd graph of a tensor in the variable `total` {here}": 6,
    }.items() <= keepers().items(), keepers()


@case
def a_list_that_is_gone_by_the_end_is_found_on_the_way():
    def main():
        model, outputs = Net(), []
        for _ in range(10):
            outputs.append(model(batch()).detach())

    for last in (0, 1000):
        with tallyheap.record("t", last=last):
            main()
        assert keepers()["the list `outputs` of main() in labelled_programs.py"] == 7


@case
def the_search_for_keepers_runs_no_code_of_the_program():
    calls = []

    def spy(*arguments, **_):
        calls.append(traceback.format_stack()[-2])
        raise AttributeError

    methods = "getattribute", "iter", "reversed", "len", "eq", "hash", "repr", "bool", "dir"
    spies = {f"__{name}__": spy for name in methods}
    meta = type("Meta", (type,), spies)
    with tallyheap.record("t"):
        things = [meta("Odd", (base,), spies)() for base in (object, list, dict)]
        things.append(type("Proxy", (), {"__class__": property(spy), "__dict__": property(spy)})())
        things.append(type("Unreadable", (), {"__slots__": (), "stolen": vars(Entry)["value"]})())
        things[0].inner = torch.ones(3)
        list.append(things[1], torch.ones(3))
        subclass = type("Sub", (torch.Tensor,), {"__torch_function__": classmethod(spy)})
        things.append(torch.ones(3).as_subclass(subclass))
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach(), spy):
            things.append(torch.ones(3, requires_grad=True).exp().sum())
        calls.clear()
    assert not calls
    assert keepers()["attribute `inner` of Odd"] == 1
    assert sum(keepers().values()) == 5, keepers()


@case
def a_vast_collection_does_not_hide_a_leak():
    def main():
        rows, outputs = [[] for _ in range(300_000)], []
        for _ in range(4):
            outputs.append(torch.ones(3))
            tallyheap.step()
        return len(rows)

    gc.disable()
    with tallyheap.record("t"):
        main()
    assert keepers()["the list `outputs` of main() in labelled_programs.py"] == 4


def run_in_fork(function):
    folder = Path(function.__name__)
    folder.mkdir()
    if os.fork() == 0:
        os.chdir(folder)
        os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
        try:
            function()
            Path("passed").touch()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.wait()


if __name__ == "__main__":
    torch.set_num_threads(1)
    tallyheap.torch.install("cpu")
    tallyheap.numpy.install()
    gc.freeze()  # or each fork's search for models would copy all pages
    for each in CASES:
        if each.__name__ in sys.argv or len(sys.argv) == 1:
            run_in_fork(each)
    os._exit(0)
