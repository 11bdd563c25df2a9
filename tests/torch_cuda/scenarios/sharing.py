"""Tensors that cross to another process."""

import torch

from .rig import MIB, block, check_driver_rules, contents, filled, scenario, stat


def borrow(parent):
    """Runs in a new Python, which has not called install()."""
    large, small = parent.recv()
    small.copy_(filled(small.numel(), 8))
    torch.cuda.synchronize()
    parent.send(torch.cuda.memory_allocated())
    parent.recv()
    seen = contents(large)
    del large, small
    check_driver_rules()
    parent.send(seen)


@scenario
def a_child_reads_a_tensor_that_its_parent_has_freed():
    spawning = torch.multiprocessing.get_context("spawn")
    to_child, to_parent = spawning.Pipe()
    child = spawning.Process(target=borrow, args=(to_parent,))
    child.start()
    to_parent.close()
    neighbour, small, large = filled(600, 1), filled(1000, 1), filled(4 * MIB, 7)
    to_child.send((large, small[200:]))
    yield "the child's own books", to_child.recv()
    assert [contents(each) for each in (neighbour, small[:200], small[200:])] == [[1], [1], [8]]

    del large, small
    torch.cuda.empty_cache()
    others = [filled(4 * MIB, 9) for _ in range(8)]
    yield "while the child holds them", stat("requested_bytes.all.current")
    to_child.send("read")
    assert to_child.recv() == [7]
    child.join()
    others.append(block(100 * MIB))  # a request that misses the cache collects them
    assert stat("allocation.all.current") == len(others) + 1
    yield "afterwards", stat("requested_bytes.all.current")
