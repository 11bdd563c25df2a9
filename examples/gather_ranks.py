"""Prints what each rank holds. Run it with `torchrun --nproc-per-node 2`."""

import torch
import torch.distributed as distributed

import tallyheap

MIB = 1 << 20


def main() -> None:
    tallyheap.torch.install()
    distributed.init_process_group("gloo")
    own_rank = distributed.get_rank()
    shard = torch.empty((own_rank + 1) * 64 * MIB, dtype=torch.uint8)

    ranks = tallyheap.gather_ranks()
    if own_rank == 0:
        for rank in ranks:
            for device in rank.process.devices:
                size = device.footprint_bytes // MIB
                print(f"rank {rank.rank} on {rank.host}, {device.device}: {size} MiB")

    del shard
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
