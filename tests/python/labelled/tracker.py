"""Recordings agree with PyTorch's own MemTracker."""

import torch
import torch._dynamo
from pytest import approx
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.nn import functional

import tallyheap
from labelled.support import KIB, MIB, case, kinds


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
    """The peak lies in a convolution, whose workspace MemTracker does not see: kinds differ."""
    agree(convolutional_net, 32)
