"""NCCL's collectives in a CUDA graph, with one rank on each card.

NCCL registers the buffers of captured collectives, and some releases mishandle one that spans
extents. So the buffers here are large, and each rank places them differently. The stand-in has no
NCCL, and replays the same graph with the copies that a single rank's collectives come to.
"""

import ctypes
import datetime
import faulthandler
import os
import signal
import sys
import tempfile
import time
import traceback

import torch
from torch import distributed

ALLOCATORS = {
    "control: PyTorch's allocator": None,
    "tallyheap": "",
    "tallyheap without virtual memory": "virtual_memory:False",
}
WORDS_PER_MIB = 1 << 18
WORDS = 48 * WORDS_PER_MIB
REPLAYS = 4
MOST_RANKS = 8
SECONDS_ALLOWED = 100
COUNTED = 100  # an exit status from here on is a number of cards

ON_STANDIN = hasattr(ctypes.CDLL(None), "standin_set")


def words(count):
    return torch.empty(count, dtype=torch.int32, device="cuda")


def contribution(rank, step):
    return torch.arange(WORDS, dtype=torch.int32) + (1000 * step + rank + 1)


def expected(rank, ranks, step):
    everyone = [contribution(each, step) for each in range(ranks)]
    total = sum(everyone[1:], everyone[0])
    return total, torch.cat(everyone), contribution(rank, step) * ranks


def exchange(given, ranks):
    total, gathered, share = given.clone(), given.new_empty(ranks * WORDS), given.new_empty(WORDS)
    if ON_STANDIN:
        return total, gathered.copy_(given), share.copy_(gathered)
    distributed.all_reduce(total)
    distributed.all_gather_into_tensor(gathered, given)
    distributed.reduce_scatter_tensor(share, gathered)
    return total, gathered, share


def block_from_holes():
    """Gives a block that tallyheap stitches together, and the blocks between its pieces."""
    row = [words(WORDS // 2) for _ in range(4)]
    del row[::2]
    return words(WORDS), row


def replay_and_compare(rank, ranks):
    given, _neighbours = block_from_holes()
    given.copy_(contribution(rank, 0))
    exchange(given, ranks)  # NCCL connects at the first call of each kind
    torch.cuda.synchronize()
    # PyTorch's watchdog may still ask about the calls above, which a global capture would forbid.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        _padding = words((2 + 7 * rank) * WORDS_PER_MIB + 128 * rank)
        results = exchange(given, ranks)
    for step in range(1, REPLAYS + 1):
        # Memory comes and goes around the graph's, which must stay where NCCL knows it.
        torch.cuda.empty_cache()
        bystander, _row = block_from_holes()
        bystander.copy_(contribution(rank, -step))
        given.copy_(contribution(rank, step))
        graph.replay()
        names = ("all_reduce", "all_gather", "reduce_scatter", "a tensor outside the graph")
        wanted = (*expected(rank, ranks, step), contribution(rank, -step))
        for name, found, right in zip(names, (*results, bystander), wanted, strict=True):
            assert torch.equal(found.cpu(), right), f"{name} is wrong after replay {step}"
    # The group cannot end while a graph holds its communicator.
    graph.reset()
    torch.cuda.synchronize()


def be_rank(rank, ranks, options, store):
    if options is not None:
        os.environ["TALLYHEAP_CONF"] = options
        install_tallyheap()
    torch.cuda.set_device(rank)
    assert torch.cuda.get_allocator_backend() == ("native" if options is None else "tallyheap")
    if ON_STANDIN:
        replay_and_compare(rank, ranks)
        return
    patience = datetime.timedelta(seconds=SECONDS_ALLOWED)
    distributed.init_process_group("nccl", f"file://{store}", patience, world_size=ranks, rank=rank)
    if rank == 0:
        version = ".".join(map(str, torch.cuda.nccl.version()))
        registers = os.environ.get("NCCL_GRAPH_REGISTER", "not set")
        print(f"PyTorch was built for NCCL {version}, and NCCL_GRAPH_REGISTER is {registers}")
    replay_and_compare(rank, ranks)
    distributed.destroy_process_group()


def install_tallyheap():
    import tallyheap

    tallyheap.torch.install("cuda")


def start(function, *arguments):
    """In a fork, so that all share one import. This process never starts CUDA."""
    sys.stdout.flush()
    if child := os.fork():
        return child
    try:
        status = function(*arguments) or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    os._exit(status)


def status_of(function):
    return os.waitstatus_to_exitcode(os.waitpid(start(function), 0)[1])


def count_cards():
    return COUNTED + (
        min(torch.cuda.device_count(), MOST_RANKS) if torch.cuda.is_available() else 0
    )


def trouble_with(running):
    """Waits for the ranks. Once one has failed, the others would wait for it for ever."""
    deadline, trouble = time.monotonic() + SECONDS_ALLOWED, None
    while running and trouble is None:
        time.sleep(0.05)
        for child, rank in list(running.items()):
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                del running[child]
            if ended and status != 0:
                trouble = f"rank {rank} ended with status {os.waitstatus_to_exitcode(status)}"
        if running and time.monotonic() > deadline:
            trouble = f"it was stopped after {SECONDS_ALLOWED} s"
    for stop in (signal.SIGUSR1, signal.SIGKILL) if running else ():
        for child in running:
            os.kill(child, stop)
        time.sleep(1)
    return trouble


def main():
    faulthandler.register(signal.SIGUSR1)
    # All ranks are on this machine, which may have no other interface.
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    ranks = 1 if ON_STANDIN else status_of(count_cards) - COUNTED
    if ranks == 0 or not (distributed.is_available() and distributed.is_nccl_available()):
        print(f"skipped  this PyTorch {'has no NCCL' if ranks else 'cannot use the GPU'}")
        return 2
    # The adapter is compiled at its first use, which must not count as a hang of the ranks.
    if ranks < 1 or status_of(install_tallyheap) != 0:
        return 1
    what = "copies in place of NCCL" if ON_STANDIN else f"NCCL with {ranks} rank(s)"
    troubles = []
    for name, options in ALLOCATORS.items():
        with tempfile.TemporaryDirectory() as folder:
            arguments = (ranks, options, f"{folder}/store")
            trouble = trouble_with({start(be_rank, i, *arguments): i for i in range(ranks)})
        check = f"{name}, {what} in a graph"
        print(f"failed   {check}: {trouble}" if trouble else f"passed   {check}")
        troubles.append(trouble)
    if ranks == 1:
        print("skipped  buffers that NCCL registers with its peers: it takes two cards")
    return int(any(troubles))


if __name__ == "__main__":
    sys.exit(main())
