"""Makes a launcher start one worker, as rank 0, and gives it the variables that torchrun would."""

from __future__ import annotations

import functools
import inspect
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.multiprocessing
from torch.distributed.launcher import api

from tallyheap._dry_run import notes

_RUN_ID = "tallyheap-dry-run"
_GPUS_OF_A_HOST = 8


def asked_ranks() -> int:
    """What --ranks says, or 0."""
    return int(os.environ.get("_TALLYHEAP_RANKS") or 0)


def is_a_worker() -> bool:
    return os.environ.get("TORCHELASTIC_RUN_ID") == _RUN_ID


def _become_rank_zero(world: int, local: int) -> None:
    for name in "RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "NODE_RANK":
        os.environ[name] = "0"
    os.environ.update(
        WORLD_SIZE=str(world),
        ROLE_WORLD_SIZE=str(world),
        LOCAL_WORLD_SIZE=str(local),
        GROUP_WORLD_SIZE=str(world // local),
        ROLE_NAME="default",
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
        TORCHELASTIC_RUN_ID=_RUN_ID,
        TORCHELASTIC_RESTART_COUNT="0",
        TORCHELASTIC_MAX_RESTARTS="0",
    )


def _launch(config: Any, entrypoint: Any, arguments: list[Any], **_: Any) -> dict[int, Any]:
    """Replaces the agent of torchrun and `accelerate launch`, which would wait for other hosts."""
    world, asked = config.nproc_per_node * config.max_nodes, asked_ranks()
    if world > 1 and asked not in (0, world):
        notes.stop(f"--ranks says {asked}, but the launcher starts {world}. Leave --ranks out")
    if world > 1 or not asked:
        _become_rank_zero(world, config.nproc_per_node)
    if callable(entrypoint):
        return {0: entrypoint(*arguments)}
    words = [str(word).replace("${local_rank}", "0") for word in arguments]
    status = subprocess.run([entrypoint, *words], check=False).returncode
    if status != 0:
        sys.exit(status if status > 0 else 128 - status)
    return {0: None}


def _starting_one(start_processes: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start_processes)
    def start_one(*arguments: Any, **options: Any) -> Any:
        call = inspect.signature(start_processes).bind(*arguments, **options)
        if (count := call.arguments.get("nprocs", 1)) > 1:
            notes.caveat(
                f"Of the {count} processes that torch.multiprocessing was to start, only the "
                "first ran, as if each had a GPU of its own."
            )
            call.arguments["nprocs"] = 1
        return start_processes(*call.args, **call.kwargs)

    return start_one


def _show_local_gpus() -> None:
    """Scripts and Lightning count a host's GPUs. PyTorch and tallyheap see the only one."""
    cuda: Any = torch.cuda
    device_count, get_device_properties = cuda.device_count, cuda.get_device_properties

    def local_gpus() -> int:
        return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if is_a_worker() else 1

    @functools.wraps(device_count)
    def count() -> int:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller == "torch.accelerator":  # which only passes the question on
            caller = sys._getframe(2).f_globals.get("__name__", "")
        is_inner = caller.startswith(("torch.", "tallyheap")) and caller != "torch.distributed.run"
        return int(device_count()) * (1 if is_inner else local_gpus())

    @functools.wraps(get_device_properties)
    def properties(device: Any = None) -> Any:
        is_a_peer = 0 < cuda._get_device_index(device, optional=True) < local_gpus()
        return get_device_properties(0 if is_a_peer else device)

    cuda.device_count, cuda.get_device_properties = count, properties


def install() -> None:
    if (world := asked_ranks()) and not is_a_worker():
        _become_rank_zero(world, world if world % _GPUS_OF_A_HOST else _GPUS_OF_A_HOST)
    if is_a_worker():
        _show_local_gpus()
    agents: Any = api
    agents.launch_agent = _launch
    spawning: Any = sys.modules["torch.multiprocessing.spawn"]
    spawning.start_processes = _starting_one(spawning.start_processes)
    package: Any = torch.multiprocessing
    package.start_processes = spawning.start_processes
