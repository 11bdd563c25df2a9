"""The totals of every rank of a torch.distributed job."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from tallyheap._board import Process, processes
from tallyheap._library import Error


@dataclass(frozen=True)
class Rank:
    """`workers` is None if the rank cannot read its machine's board."""

    rank: int
    host: str
    process: Process
    workers: tuple[Process, ...] | None


def gather_ranks(group: Any = None) -> list[Rank]:
    """A collective: every rank of `group` calls it, and each gets what all of them hold."""
    import torch.distributed as distributed

    if not (distributed.is_available() and distributed.is_initialized()):
        raise Error("gather_ranks needs torch.distributed.init_process_group first")
    try:
        workers = tuple(processes("workers"))
    except Error:
        workers = None  # to raise here would leave the other ranks waiting
    [process] = processes("self")
    own = Rank(distributed.get_rank(), os.uname().nodename, process, workers)
    size = distributed.get_world_size(group)
    if size < 0:
        raise Error("this rank is not in the group", "invalid_argument")
    ranks = [own] * size
    distributed.all_gather_object(ranks, own, group=group)
    return ranks
