"""Lets one process play rank 0 of a job, with no socket and no wait for the other ranks.

Tensors on the GPU go through PyTorch's own NCCL group, which decides when their memory is free
again, down to src/dry_run/libraries/nccl.c. Stores and gloo are replaced here.
"""

from __future__ import annotations

import functools
import inspect
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch
import torch.distributed

from tallyheap._dry_run import collectives, launchers, notes

dist: Any = torch.distributed
c10d: Any = torch.distributed.distributed_c10d

_HOST_BACKEND = "absent_peers"
# Another thread of this process may yet set a key.
_PATIENCE = timedelta(seconds=3)
_nccl_groups: list[str] = []
_has_joined = False


def _replace(old: object, new: object) -> None:
    """PyTorch's modules import these names from each other."""
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.distributed") and module is not None:
            for key in [key for key, each in vars(module).items() if each is old]:
                setattr(module, key, new)


def _around(function: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the function, and its arguments by name."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(function, **signature.bind(*arguments, **options).arguments)

    _replace(function, wrapped)


# ---- Stores ----


class _Store(dist.HashStore):  # type: ignore[misc]
    """Takes the place of TCPStore and FileStore."""

    def __init__(self, host_name: str = "127.0.0.1", port: int = 0, *_: Any, **__: Any) -> None:
        super().__init__()
        self.host, self.port = host_name, port or 29500
        self.set_timeout(_PATIENCE)


def _rendezvous(url: str, **_: Any) -> Iterator[tuple[Any, int, int]]:
    query = dict(parse_qsl(urlparse(url).query))
    rank, world = (query.get(key, os.environ.get(key.upper())) for key in ("rank", "world_size"))
    if rank is None or world is None:
        notes.stop("the script joins a job of several ranks. Give their number, as in --ranks 8")
    else:
        yield _Store(), int(rank), int(world)


def _await_keys(store: Any, keys: list[str]) -> None:
    deadline = time.monotonic() + _PATIENCE.total_seconds()
    while not store.check(keys):
        if time.monotonic() > deadline:
            notes.stop(f"the script waits for another rank to store {keys}, and only rank 0 runs")
        time.sleep(0.01)


def _replace_stores() -> None:
    get, set_timeout = dist.Store.get, dist.Store.set_timeout

    def get_present(store: Any, key: str) -> Any:
        _await_keys(store, [key])
        return get(store, key)

    def wait(store: Any, keys: list[str], timeout: object = None) -> None:
        _await_keys(store, keys)

    dist.Store.get, dist.Store.wait = get_present, wait
    # The timeout bounds the waits that C++ makes.
    dist.Store.set_timeout = lambda store, timeout: set_timeout(store, min(timeout, _PATIENCE))
    _replace(dist.TCPStore, _Store)
    _replace(dist.FileStore, _Store)
    handlers = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
    handlers.update(dict.fromkeys(handlers, _rendezvous))
    _replace(c10d._store_based_barrier, lambda *_, **__: None)


# ---- Groups ----


def _say_which_rank(world: int) -> None:
    notes.note("ranks", str(world))
    notes.caveat(
        f"This is rank 0 of {world}, and the others are taken to send what it sends. They may "
        "need more memory, as with pipeline stages, uneven shards or longer inputs."
    )


def _join(rank: int, world: int) -> None:
    global _has_joined
    if rank != 0 and multiprocessing.parent_process() is not None:
        os._exit(0)  # the script has started a process for each rank by hand
    if rank != 0:
        notes.stop(
            f"this process is rank {rank}, and a dry run plays rank 0. "
            f"Start the script once, with --ranks {world}"
        )
    _has_joined = True
    if world > 1:
        _say_which_rank(world)


def _new_group(create: Callable[..., Any], **call: Any) -> Any:
    if not call["global_ranks_in_group"]:
        _join(call["group_rank"], call["group_size"])
    asked = call["backend"]
    backends = c10d.BackendConfig(asked).get_device_backend_map()
    for name in backends.values():
        if name not in ("gloo", "fake") and not name.startswith("nccl"):
            notes.stop(f"a dry run can stand in for the backends nccl and gloo, not for {name}")
    if "gloo" in backends.values():
        # Of the two only NCCL can hand DDP the future that it needs for tensors on the GPU.
        stand_ins = {"cpu": _HOST_BACKEND, "cuda": "nccl"}
        pairs = [f"{device}:{stand_ins[device]}" for device in backends if device in stand_ins]
        call["backend"] = c10d.Backend(",".join(pairs))
        if backends.get("cuda") == "gloo":
            call["backend_options"] = None
    group, store = create(**call)
    if isinstance(group, dist.ProcessGroup):
        c10d._world.pg_map[group] = (asked, store)
        if group.size() > 1 and backends.get("cuda", "").startswith("nccl"):
            _nccl_groups.append(group.group_name)
    return group, store


def _split_group(
    _: object, split_ranks: list[list[int]], parent_pg: Any = None, **call: Any
) -> Any:
    """NCCL is not told the size of a group that it splits off, so this makes a new one."""
    parent = parent_pg or dist.group.WORLD
    for ranks in split_ranks:
        if parent.rank() in ranks:
            members = [dist.get_global_rank(parent, rank) for rank in ranks]
            return dist.new_group(members, **{"backend": dist.get_backend(parent), **call})
    return dist.GroupMember.NON_GROUP_MEMBER


def _replace_groups() -> None:
    def create(_: object, rank: int, size: int, __: object) -> Any:
        return torch._C._distributed_c10d.FakeProcessGroup._create_internal(rank, size)

    dist.Backend.register_backend(_HOST_BACKEND, create, devices=["cpu"])
    _around(c10d._new_process_group_helper, _new_group)
    _around(c10d.split_group, _split_group)
    _replace(c10d._get_split_source, lambda *_, **__: None)
    _replace(c10d._create_process_group_wrapper, lambda wrapped_pg, **_: wrapped_pg)
    _replace(c10d.monitored_barrier, lambda *_, **__: None)


# ---- Objects ----

_NO_OBJECT = "the script waits for an object from another rank, and only rank 0 runs"


class _Thread(threading.local):
    pickle: Any = None  # on the CPU, of the object that is being gathered


def _echo_objects() -> None:
    """The stand-in card does not keep a large pickle, so a gather reads the one that was sent."""
    to_tensor, thread = c10d._object_to_tensor, _Thread()

    def gather(function: Callable[..., Any], **call: Any) -> Any:
        group = call.get("group")
        options = {key: each for key, each in call.items() if key == "weights_only"}
        thread.pickle = to_tensor(call["obj"], "cpu", group, **options)
        try:
            return function(**call)
        finally:
            thread.pickle = None

    def unpickle(to_object: Callable[..., Any], tensor: Any, **call: Any) -> Any:
        if thread.pickle is not None:
            tensor, call["tensor_size"] = thread.pickle
        elif not tensor.numel():
            notes.stop(_NO_OBJECT)
        return to_object(tensor, **call)

    def broadcast(function: Callable[..., Any], **call: Any) -> Any:
        is_member = call.get("group") is not dist.GroupMember.NON_GROUP_MEMBER
        if is_member and (call.get("src") or call.get("group_src")):
            notes.stop(_NO_OBJECT)
        return function(**call)

    _around(c10d.all_gather_object, gather)
    _around(c10d.gather_object, gather)
    _around(c10d._tensor_to_object, unpickle)
    _around(c10d.broadcast_object_list, broadcast)


def install() -> None:
    launchers.install()
    _replace_stores()
    _replace_groups()
    collectives.install()
    _echo_objects()


def finish() -> None:
    world = int(os.environ.get("WORLD_SIZE", 1)) if launchers.is_a_worker() else 1
    if world > 1 and not _has_joined:
        notes.note("ranks", str(world))
        notes.caveat(f"The script was one of {world} ranks, but joined no process group.")
    if len(_nccl_groups) > 1:
        notes.caveat(
            f"This rank is in {len(_nccl_groups)} NCCL groups. Each one that is used has buffers "
            "of its own, often 0.5 GiB or more, which may outgrow the margin."
        )
