"""Starts ranks in each way, in a forked child, and prints how that child ended."""

import multiprocessing
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.run

NOTES = Path(os.environ["_TALLYHEAP_DRY_RUN"], "notes")


def launch(flags, command):
    torch.distributed.run.main([*flags.split(), "--no-python", "sh", "-c", command])


def torchrun():
    shows = 'echo "> torchrun: $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE"'
    launch("--nnodes 2 --nproc-per-node 8 --master-addr 127.0.0.1", shows)


def failing_worker():
    launch("--standalone --nproc-per-node 2", "exit 3")


def disagreement():
    os.environ["_TALLYHEAP_RANKS"] = "4"
    launch("--nproc-per-node 2", "true")


def join(rank, world):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29511", rank=rank, world_size=world)


def worker(rank, world):
    join(rank, world)
    total = torch.ones((), dtype=torch.int64)
    dist.all_reduce(total)
    print(f"> spawned {rank} of {world}, sum {total}", flush=True)


def spawn():
    torch.multiprocessing.start_processes(worker, (4,), nprocs=4, start_method="fork")


def by_hand():
    for rank in 0, 1:
        process = multiprocessing.get_context("fork").Process(target=worker, args=(rank, 2))
        process.start()
        process.join()
        assert process.exitcode == 0


def no_ranks():
    dist.init_process_group("nccl")


def other_rank():
    join(1, 2)


def absent_key():
    store = dist.TCPStore("127.0.0.1", 29511, world_size=2, is_master=True)
    store.set("ours", "here")
    assert store.get("ours") == b"here"
    store.get("theirs")


def absent_object():
    join(0, 2)
    dist.broadcast_object_list([None], src=1)


def received_object():
    join(0, 2)
    dist.recv_object_list([None], src=1)


cases = [torchrun, failing_worker, disagreement, spawn, by_hand, no_ranks, other_rank]
for case in *cases, absent_key, absent_object, received_object:
    if (child := os.fork()) == 0:
        try:
            case()
        except SystemExit as ending:
            os._exit(ending.code)
        except Exception:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    reason = NOTES.read_text().partition(f"stop {child} ")[2].partition("\n")[0]
    print(
        ">", case.__name__, f"stopped: {reason}" if reason else f"ended with {status}", flush=True
    )
