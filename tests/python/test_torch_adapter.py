import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

TAKES_OVER = """
    import torch
    tallyheap.torch.install()
    tensor = torch.empty(1000, dtype=torch.uint8)
    assert tallyheap.stats().requested_bytes == 1000
"""


def test_tensors_and_arrays_share_one_set_of_books(python):
    python("""
        import numpy as np, torch
        for adapter in (tallyheap.torch, tallyheap.numpy, tallyheap.torch):
            adapter.install()
        tensor, array = torch.empty(1000, dtype=torch.uint8), np.empty(24, np.uint8)
        nothing = torch.empty(0)
        assert tallyheap.stats().requested_bytes == 1024 and tensor.data_ptr() % 64 == 0
        del tensor, array, nothing
        stats = tallyheap.stats()
        assert (stats.requested_bytes, stats.num_allocs, stats.num_frees) == (0, 2, 2)
    """)


def test_earlier_tensors_and_raw_blocks_free_correctly(python):
    # A convolution goes through raw_allocate and raw_deleter; a oneDNN tensor keeps a raw block.
    python("""
        import mmap, pathlib, torch
        def mapped():
            return int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE

        images, weights = torch.randn(8, 16, 32, 32), torch.randn(16, 16, 3, 3)
        expected = torch.conv2d(images, weights)
        earlier = [torch.empty(64 << 20, dtype=torch.uint8)]
        if torch.backends.mkldnn.is_available():
            earlier.append(torch.empty(16 << 20).to_mkldnn())
        tallyheap.torch.install()
        while earlier:
            before = mapped()
            earlier.pop()
            assert before - mapped() >= 60 << 20
        assert tallyheap.stats().num_frees == 0
        assert torch.equal(torch.conv2d(images, weights), expected)
        assert tallyheap.stats().peak_requested_bytes >= expected.nbytes
    """)


def test_out_of_memory_and_the_profiler_work_as_pytorch_has_them(python):
    python("""
        import torch
        tallyheap.torch.install()
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            tensor = torch.empty(4096, dtype=torch.uint8)
        assert [event.cpu_memory_usage for event in profile.function_events] == [4096]

        tallyheap.configure("limit:16MiB")
        with raises(torch.cuda.OutOfMemoryError, match="can't allocate memory: tallyheap: .*limit"):
            torch.empty(32 << 20, dtype=torch.uint8)
        with raises(torch.cuda.OutOfMemoryError, match="DefaultCPUAllocator: can't allocate"):
            torch.empty(1 << 62, dtype=torch.uint8)
        assert torch.ones(10).sum() == 10
    """)


def test_eight_processes_at_once_build_one_shim_that_then_needs_no_compiler(python, tmp_path):
    compiler, cache = tmp_path / "counting-c++", tmp_path / "a cache"
    compiler.write_text(f'#!/bin/sh\necho run >> "{tmp_path}/runs"\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: python(TAKES_OVER, XDG_CACHE_HOME=cache, CXX=compiler), range(8)))
    assert (tmp_path / "runs").read_text() == "run\n"
    python(TAKES_OVER, XDG_CACHE_HOME=cache, PATH="")

    (shim,) = cache.rglob("*.so")
    shim.write_bytes(b"damaged")
    python(TAKES_OVER, XDG_CACHE_HOME=cache)


def test_a_cache_that_cannot_be_written_is_done_without(python, tmp_path):
    (tmp_path / "file").touch()
    python(TAKES_OVER, XDG_CACHE_HOME=tmp_path / "file")


def test_a_failed_install_says_what_to_do_and_leaves_pytorch_working(python, tmp_path):
    python(
        """
        import os, torch
        for variables, message in [
            ({"CXX": "false"}, "cannot build the adapter .* Set CXX"),
            ({"CXX": "no-such-c++"}, "CXX names 'no-such-c.*install g"),
            ({"CXX": "", "PATH": ""}, "needs a C.. compiler .* none was found.*install g"),
        ]:
            os.environ.update(variables)
            with raises(tallyheap.Error, match=message):
                tallyheap.torch.install()
        torch.__version__ = "2.1.0+cpu"
        with raises(tallyheap.Error, match="too old"):
            tallyheap.torch.install()
        assert torch.ones(10).sum() == 10 and tallyheap.stats().num_allocs == 0
        """,
        XDG_CACHE_HOME=tmp_path,
    )
    assert not list(tmp_path.rglob("*.so"))


def test_run_goes_on_without_a_compiler(build, succeed, tmp_path):
    script = "import numpy, torch; print(int(torch.ones(5).sum() + numpy.ones(1 << 20).sum()))"
    command = (build / "bin/tallyheap", "run", "--", sys.executable, "-c", script)
    finished = succeed(*command, XDG_CACHE_HOME=tmp_path, PATH="", CXX="")
    assert finished.stdout == f"{5 + (1 << 20)}\n"
    assert "PyTorch runs without it: the PyTorch adapter needs a C++ compiler" in finished.stderr
    assert "peak requested  8.0" in finished.stderr


@pytest.mark.parametrize("workers", [0, 2])
def test_training_gives_bit_identical_losses(build, checkout, succeed, workers):
    training = (
        sys.executable,
        checkout / "examples/train.py",
        "--steps=30",
        f"--workers={workers}",
    )
    plain = succeed(*training)
    taken_over = succeed(build / "bin/tallyheap", "run", "--", *training)
    losses = [float(line.split()[-1]) for line in plain.stdout.splitlines()]
    assert losses[-1] < losses[0] / 2
    assert taken_over.stdout == plain.stdout
    assert "without it" not in taken_over.stderr and " MiB\n  peak committed" in taken_over.stderr
    assert ("of 3 processes" in taken_over.stderr) == (workers == 2)
