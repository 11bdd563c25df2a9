"""Each block has its kind, its phase and its module."""

import copy
import os
import pickle
import signal

import numpy as np
import torch
import torch._dynamo
from pytest import approx, raises
from torch import nn
from trace_reader import Trace

import tallyheap
from labelled.support import (
    ACTIVATIONS,
    BACKWARD,
    FORWARD,
    GRADIENTS,
    KIB,
    MIB,
    OPTIMIZER,
    TEMPORARIES,
    UPDATE,
    WEIGHTS,
    Net,
    batch,
    case,
    kinds,
    labels_of,
    relabelled,
    report,
    train,
    weight_bytes,
)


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
