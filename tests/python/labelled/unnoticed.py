"""A program does not notice that it is recorded."""

import copy
import gc
import inspect
import itertools
import pickle
import signal
import sys
import threading
import weakref
from collections import Counter
from functools import partial

import torch
import torch._dynamo
from pytest import approx, raises
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint
from trace_reader import Trace

import tallyheap
from labelled.support import (
    ACTIVATIONS,
    BACKWARD,
    FORWARD,
    GRADIENTS,
    OPTIMIZER,
    TEMPORARIES,
    UPDATE,
    WEIGHTS,
    Net,
    batch,
    case,
    keepers,
    labels_of,
    relabelled,
    train,
    weight_bytes,
)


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
