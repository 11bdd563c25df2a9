"""Real models. On the stand-in their kernels do nothing, so only their memory means anything."""

import ctypes
import os

import torch

from . import rig
from .rig import MIB, block, blocks_in, requests, require, scenario, segments_of


@scenario
def training_with_changing_sequence_lengths():
    model = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for length in (64, 300, 17, 512):
        model(torch.randn(8, length, 128, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        yield f"length {length}", requests()


def tree_manager():
    # In some releases this import starts CUDA, so it has to come after the fork.
    from torch._inductor import cudagraph_trees

    return cudagraph_trees.get_manager(0, create_if_none_exists=False)


@scenario
def a_compiled_model_holds_its_memory_steady():
    torch.manual_seed(0)
    layers = (torch.nn.Linear(512, 512, bias=False) for _ in range(2))
    model = torch.nn.Sequential(*layers).cuda()
    # Inductor needs a driver that loads kernels. The other backend uses the same graph trees.
    how = {"backend": "cudagraphs"} if rig.ON_STANDIN else {"mode": "reduce-overhead"}
    compiled, batch, reserved = torch.compile(model, **how), torch.randn(64, 512).cuda(), []
    for step in range(5):
        with torch.no_grad():
            total = compiled(batch).sum()
        reserved.append(torch.cuda.memory_reserved())
        yield f"step {step}", [requests(), None if rig.ON_STANDIN else total.item()]
    assert list(tree_manager().get_roots()) and len(set(reserved[2:])) == 1


@scenario
def graph_trees_branch_from_a_checkpoint():
    from torch._inductor import config, cudagraph_trees

    config.triton.slow_path_cudagraph_asserts = True  # the trees then audit the pool at each step

    source = block(4 * MIB)

    def graphed(size, static_inputs=()):
        def copy_twice(inputs):
            given = inputs.pop()
            return [given.clone(), given[:size].clone()]

        options = {"device_index": 0, "is_backward": False, "is_inference": True}
        options["stack_traces"] = [None, None]
        return cudagraph_trees.cudagraphify_impl(copy_twice, [source], static_inputs, **options)

    root, left, right = graphed(100, static_inputs=[0]), graphed(2 * MIB), graphed(3 * MIB)
    for step, branch in enumerate([left] * 3 + [right] * 3 + [left]):
        torch.compiler.cudagraph_mark_step_begin()
        kept = root([source.copy_(rig.filled(4 * MIB, step))])[0]
        outputs = branch([kept])
        assert [rig.contents(each) for each in (kept, *outputs)] == [[step]] * 3
        yield f"step {step}", blocks_in(segments_of(tree_manager().cuda_graphs_thread_pool))
        del kept, outputs
    assert tree_manager().debug_checkpointing_counter > 0
    yield "checkpoints restored", tree_manager().debug_checkpointing_counter


@scenario
def cudnn_benchmark_counts_the_cache_as_room():
    require(rig.ON_STANDIN, "the stand-in, which reports the workspace of the search")
    os.environ["TORCH_CUDNN_V8_API_DISABLED"] = "1"
    torch.backends.cudnn.benchmark = True
    images, weights = torch.empty(1, 3, 8, 8).cuda(), torch.empty(3, 3, 3, 3).cuda()
    kept = block(700 * MIB)
    block(300 * MIB)
    torch.conv2d(images, weights)
    workspace = ctypes.c_size_t.in_dll(rig.process, "standin_search_workspace").value
    assert workspace == 256 * MIB
    yield "workspace", [workspace, kept.nbytes]


@scenario
def cudnn_benchmark_convolves():
    require(not rig.ON_STANDIN, "a GPU")
    torch.backends.cudnn.benchmark = True
    output = torch.conv2d(torch.ones(8, 16, 64, 64).cuda(), torch.ones(16, 16, 3, 3).cuda())
    yield "mean", round(output.mean().item())
