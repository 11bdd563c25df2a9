"""A recording names what keeps the tensors."""

import gc
import traceback
from collections import deque
from functools import lru_cache

import numpy as np
import torch
import torch._dynamo

import tallyheap
from labelled.support import Net, batch, case, keepers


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
    here = "of keepers_are_named() in holders.py"
    assert {
        f"the list `losses` {here}": 3,
        f"the deque `entries` {here}": 3,
        "the dict `history` in holders.py": 3,
        "attribute `cache` of Net": 3,
        "the cache of `mask` in labelled.holders": 3,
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
        assert keepers()["the list `outputs` of main() in holders.py"] == 7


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
    assert keepers()["the list `outputs` of main() in holders.py"] == 4
