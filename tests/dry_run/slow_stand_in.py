"""Real software on the stand-in GPU that takes too long for every run of the tests."""

import pytest
from stand_in import BUILD, JOBS, REAL_PEAKS, calls, python


@pytest.mark.parametrize("job", REAL_PEAKS)
def test_the_command_gives_the_peak_of_a_real_gpu(dry_run, job):
    name, *arguments = job.split()
    answer = dry_run(JOBS / name, *arguments, gpu="l40s", TORCH_CUBLAS_WORKSPACE_CACHE=1).answer
    assert (answer["verdict"], answer["peak_requested_bytes"]) == ("fits", REAL_PEAKS[job])


def test_compilers_graphs_and_the_profiler():
    names = "graphed_callables", "jitted_operator", "precompiled_kernels", "profiler", "compiled"
    printed = python(JOBS / "stand_in_features.py", *names, _TALLYHEAP_CARD="b200")
    assert [name for name in names if f"{name}: status 0\n" not in printed] == [], printed


def test_small_values_survive_in_tallyheaps_stitched_memory():
    code = """
        import tallyheap.torch, torch
        tallyheap.torch.install()
        blocks = [torch.empty(64 * MIB, dtype=torch.uint8, device="cuda") for _ in range(8)]
        for index, block in enumerate(blocks):
            block[:1].copy_(torch.tensor([index], dtype=torch.uint8))
        del block, blocks[::2]
        held = torch.cuda.memory_reserved()
        blocks.append(torch.empty(256 * MIB, dtype=torch.uint8, device="cuda"))
        blocks[-1][:1].copy_(torch.tensor([9], dtype=torch.uint8))
        assert torch.cuda.memory_reserved() < held + 128 * MIB
        assert [block[0].item() for block in blocks] == [1, 3, 5, 7, 9]
    """
    calls(code, PYTHONPATH=BUILD / "python", TALLYHEAP_BOARD="off")


def test_the_asynchronous_backend_stops():
    code = "import torch; torch.ones(1, device='cuda')"
    printed = calls(code, status=2, PYTORCH_ALLOC_CONF="backend:cudaMallocAsync")
    assert "whose pools a dry run cannot predict" in printed


def test_cupy_stops():
    pytest.importorskip("cupy")
    assert "its own copy of CUDA's runtime" in calls("import cupy; cupy.zeros(3)", status=2)
