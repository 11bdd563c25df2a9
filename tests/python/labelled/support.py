"""The list of programs, a small model, and readers of a program's trace."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import torch
import torch._dynamo
from torch import nn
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


def keepers():
    return Counter(record.description for record in Trace("t").of("KEEPER"))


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
