"""PyTorch loops with and without a planted leak. Each is recorded to NAME.tally."""

import gc
from collections import deque

import torch
from torch import nn

import tallyheap
import tallyheap.torch

STEPS = 14


class Node:
    def __init__(self, tensor):
        self.tensor, self.myself = tensor, self


def clean(model, batch, kept):
    kept["output"] = model(batch)


def bounded_cache(model, batch, kept):
    kept.setdefault("recent", deque(maxlen=5)).append(torch.ones(4096))


def list_of_losses(model, batch, kept):
    kept.setdefault("losses", []).append(model(torch.ones(32, 64)).square().mean())  # leaks


def growing_cache(model, batch, kept):
    kept[len(kept)] = torch.zeros(1 << 18)  # leaks


def growing_tensor(model, batch, kept):
    kept["all"] = torch.cat([kept.get("all", torch.ones(0)), torch.ones(1000)])  # leaks


def reference_cycle(model, batch, kept):
    Node(torch.zeros(1 << 16))  # leaks


def collected_cycle(model, batch, kept):
    kept["calls"] = kept.get("calls", 0) + 1
    if kept["calls"] % 6 == 0:
        gc.collect(0)
    Node(torch.zeros(1 << 16))


def train(extra, without_updates=False):
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 8))
    optimizer = torch.optim.AdamW(model.parameters())
    kept = {}
    for _ in range(STEPS):
        batch = torch.randn(int(torch.randint(8, 64, ())), 64)
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        extra(model, batch, kept)
        if not without_updates:
            optimizer.step()


if __name__ == "__main__":
    tallyheap.torch.install()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    gc.disable()
    for extra in (
        clean,
        bounded_cache,
        list_of_losses,
        growing_cache,
        growing_tensor,
        reference_cycle,
        collected_cycle,
    ):
        for suffix in ("", "-unmarked"):
            gc.collect(0)
            with tallyheap.record(f"{extra.__name__}{suffix}.tally"):
                train(extra, without_updates=bool(suffix))
