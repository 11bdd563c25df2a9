"""Run with --ranks 8. Prints the names of the checks that passed."""

import os
import sys
from pathlib import Path

import torch
import torch._dynamo  # which each child's optimizer would import
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import parallel
from torch.utils.data import DistributedSampler

RANKS, LAYERS, WIDTH = 8, 16, 4096
LAYER = WIDTH * WIDTH * 4
WEIGHTS = LAYERS * LAYER
# Backward is at the second layer. There are shards of the weights, the momentum and the later
# layers' gradients; this layer's weights and gradient; the next one's weights, prefetched; and the
# gradient that is being scattered.
SHARDED_PEAK = (2 * WEIGHTS + (LAYERS - 2) * LAYER) // RANKS + 4 * LAYER


def model():
    return nn.Sequential(
        *(nn.Linear(WIDTH, WIDTH, bias=False, device="cuda") for _ in range(LAYERS))
    )


def check_steps(network, held, peak):
    """Compares bytes with arithmetic. A token's activations come on top."""
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        torch.cuda.reset_peak_memory_stats()
        network(torch.ones(1, WIDTH, device="cuda")).sum().backward()
        optimizer.step()
    found = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    in_layers = [each / LAYER for each in found]
    assert all(
        0 <= have - want < LAYER // 100 for have, want in zip(found, (held, peak), strict=False)
    ), in_layers


def ddp():
    """Weights, momentum, gradients, and buckets that hold a copy of the gradients."""
    check_steps(nn.parallel.DistributedDataParallel(model()), 4 * WEIGHTS, 4 * WEIGHTS)


def ddp_with_bucket_views():
    """A layer's gradient exists for a moment before it moves into its bucket."""
    options = {"gradient_as_bucket_view": True, "find_unused_parameters": True}
    network = nn.parallel.DistributedDataParallel(model(), **options)
    check_steps(network, 3 * WEIGHTS, 3 * WEIGHTS + LAYER)


def fsdp2():
    network = model()
    for module in *network, network:
        fsdp.fully_shard(module)
    check_steps(network, 3 * WEIGHTS // RANKS, SHARDED_PEAK)


def fsdp1():
    policy = fsdp.wrap.ModuleWrapPolicy([nn.Linear])
    network = fsdp.FullyShardedDataParallel(model(), auto_wrap_policy=policy)
    check_steps(network, 3 * WEIGHTS // RANKS, SHARDED_PEAK)


def tensor_parallel():
    mesh = init_device_mesh("cuda", (2, 4), mesh_dim_names=("data", "tensor"))
    styles = parallel.ColwiseParallel, parallel.RowwiseParallel
    plan = {str(layer): styles[layer % 2]() for layer in range(LAYERS)}
    network = parallel.parallelize_module(model(), mesh["tensor"], plan)
    check_steps(network, 3 * WEIGHTS // 4, 3 * WEIGHTS // 4)
    assert reduced([1], "cuda", group=mesh["tensor"].get_group()) == [4]


def reduced(values, device, dtype=None, **options):
    tensor = torch.tensor(values, dtype=dtype).to(device)
    dist.all_reduce(tensor, **options)
    return tensor.cpu().tolist()


def collectives():
    side = dist.new_group(backend="gloo")
    assert dist.get_backend(side) == "gloo"
    dist.monitored_barrier(side)
    for device, group in ("cuda", None), ("cpu", side), ("cuda", side):
        for dtype in torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float:
            assert reduced([3, -5, 0], device, dtype, group=group) == [24, -40, 0]
        assert reduced([2.0], device, op=dist.ReduceOp.MAX, group=group) == [2]
        assert reduced([2], device, op=dist.ReduceOp.PRODUCT, group=group) == [256]
        own = torch.arange(1, RANKS + 1).to(device)
        one, many = own.new_empty(1), own.new_empty(RANKS * RANKS)
        dist.all_gather_into_tensor(many, own, group=group)
        assert many.cpu().tolist() == own.cpu().tolist() * RANKS
        dist.reduce_scatter_tensor(one, own, group=group)
        assert one.item() == RANKS
        dist.all_to_all_single(many[:RANKS].zero_(), own, group=group)
        assert many[:RANKS].cpu().tolist() == own.cpu().tolist()
        dist.all_to_all_single(many[:10], own, [3] + [1] * 7, [1] * 8, group=group)
        assert many[:10].cpu().tolist() == [*own.cpu().tolist(), 1, 2]
        dist.recv(one, src=1, group=group)
        assert one.item() == 0
        dist.barrier(group)
        for payload in {"loss": 1.5}, "x" * 700_000:
            gathered, at_root = [None] * RANKS, [None] * RANKS
            dist.all_gather_object(gathered, payload, group=group)
            dist.gather_object(payload, at_root, group=group)
            dist.broadcast_object_list(gathered, group=group)
            assert gathered == at_root == [payload] * RANKS
    assert reduced([1], "cuda", group=dist.new_group([0, 3, 5])) == [3]
    assert dist.new_group([1, 2]) == dist.GroupMember.NON_GROUP_MEMBER
    assert len(DistributedSampler(range(80))) == 10
    assert torch.cuda.device_count() == torch.accelerator.device_count() == RANKS
    assert torch.cuda.get_device_name(RANKS - 1) == torch.cuda.get_device_name(0)
    assert len(torch.cuda.get_rng_state_all()) == 1


def sockets():
    links = [each for each in Path("/proc/self/fd").iterdir() if each.is_symlink()]
    return {os.readlink(each) for each in links if os.readlink(each).startswith("socket:")}


def run(name):
    os.environ.update(CUBLAS_WORKSPACE_CONFIG=":0:0", CUBLASLT_WORKSPACE_SIZE="0")
    inherited = sockets()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=None if name == "ddp" else device)
    globals()[name]()
    assert sockets() == inherited
    dist.destroy_process_group()
    print("passed", name, flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if (child := os.fork()) == 0:
            run(name)
            os._exit(0)
        os.waitpid(child, 0)
