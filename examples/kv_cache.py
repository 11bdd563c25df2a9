"""Sizes a KV cache across forked workers that share a device, from what they really hold."""

import multiprocessing
import sys
from multiprocessing.connection import Connection

import tallyheap

MIB = 1 << 20
WORKERS = 3
CAPACITY = 2048 * MIB
HEADROOM = 128 * MIB
BLOCK = 2 * MIB  # the keys and values of 16 tokens, in all layers


def serve(worker_id: int, parent: Connection) -> None:
    tallyheap.set_worker_id(worker_id)
    tallyheap.commit_arena("weights", (200 + 50 * worker_id) * MIB)
    tallyheap.declare_external("communication window", 16 * MIB)
    parent.send("loaded")
    tallyheap.commit_arena("kv cache", parent.recv() * BLOCK)
    parent.send("ready")
    parent.recv()


def start_worker(worker_id: int) -> Connection:
    near, far = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    context.Process(target=serve, args=(worker_id, far), daemon=True).start()
    far.close()
    return near


def main() -> None:
    tallyheap.commit_arena("scheduler", 32 * MIB)  # the workers inherit it, and it counts once
    workers = [start_worker(worker_id) for worker_id in range(WORKERS)]
    for worker_id, worker in enumerate(workers):
        worker.recv()
        footprint = tallyheap.worker_totals(worker_id).footprint_bytes
        print(f"worker {worker_id}: {footprint // MIB} MiB")

    # One process divides the room. Workers that each asked would each be told of all of it.
    budget = tallyheap.budget(capacity=CAPACITY, headroom=HEADROOM)
    blocks = budget.available_bytes // WORKERS // BLOCK
    if blocks == 0:
        sys.exit(f"no room for a KV cache: {budget}")
    print(f"available: {budget.available_bytes // MIB} MiB, or {blocks} blocks for each worker")

    for worker in workers:
        worker.send(blocks)
        worker.recv()
    print(f"all workers: {tallyheap.worker_totals().footprint_bytes // MIB} MiB")
    left = tallyheap.budget(capacity=CAPACITY, headroom=HEADROOM).available_bytes
    print(f"left: {left // MIB} MiB")


if __name__ == "__main__":
    main()
