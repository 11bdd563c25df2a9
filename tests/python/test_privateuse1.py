"""tallyheap's backends as the PrivateUse1 allocator of real PyTorch."""

import importlib.util
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def chip(checkout, build, tmp_path_factory):
    """The porting example, whose memory is real."""
    library = tmp_path_factory.mktemp("chip") / "libchip.so"
    source = checkout / "examples" / "backend" / "chip.c"
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{checkout / 'include'}", f"-o{library}"]
    subprocess.run(["cc", *flags, source, build / "lib" / "libtallyheap.so"], check=True)
    return library


@pytest.fixture(scope="module")
def guard(tmp_path_factory):
    torch_folder = Path(importlib.util.find_spec("torch").origin).parent
    library = tmp_path_factory.mktemp("guard") / "libguard.so"
    source = Path(__file__).with_name("adapters") / "streams_guard.cpp"
    flags = ["-std=c++2a", "-shared", "-fPIC", f"-I{torch_folder / 'include'}", f"-o{library}"]
    subprocess.run(["c++", *flags, source, f"-L{torch_folder / 'lib'}", "-lc10"], check=True)
    return library


def test_a_backend_gets_caching_and_accelerator_statistics(python, chip):
    python(f"""
        import ctypes, torch
        from torch import accelerator
        from tallyheap.privateuse1 import install, open_backend
        MIB = 1 << 20
        device = open_backend({str(chip)!r})
        install(device, name="chip")
        install(device, name="chip")

        torch.empty(4 * MIB, device="chip")
        tensor = torch.empty(1024 * 1024, device="chip")
        assert (accelerator.memory_allocated(), accelerator.max_memory_allocated()) == (
            4_194_304, 16 * MIB)
        accelerator.reset_peak_memory_stats()
        assert accelerator.memory_allocated() == accelerator.max_memory_allocated() == 4_194_304
        assert tensor.device == torch.device("chip:0")
        ctypes.memset(tensor.data_ptr(), 7, 4 * MIB)
        assert ctypes.string_at(tensor.data_ptr(), 4 * MIB) == bytes([7]) * (4 * MIB)

        ours, theirs = tallyheap.torch_stats(device), accelerator.memory_stats()
        assert len(ours) == 122 and ours.items() <= theirs.items()
        assert tallyheap.stats(device).num_cache_hits == 1
        assert accelerator.get_memory_info() == (1008 * MIB, 1024 * MIB)
        accelerator.reset_accumulated_memory_stats()
        assert accelerator.memory_stats()["allocation.all.allocated"] == 0

        with raises(torch.OutOfMemoryError, match="full"):
            torch.empty(512 * MIB, device="chip")
        with raises(IndexError, match="no device"):
            torch.empty(1, device="chip:1")
        with raises(IndexError, match="no device 3"):
            accelerator.memory_stats(3)
        assert torch.empty(0, device="chip").data_ptr() == 0
        assert torch.empty_strided((2, 3), (1, 2), device="chip").stride() == (1, 2)
        del tensor
        accelerator.empty_cache()
        assert accelerator.memory_reserved() == 0

        with raises(tallyheap.Error, match="other arguments"):
            install("cpu")
        """)


def test_mistakes_are_named_and_leave_pytorch_as_it_was(python, build, chip):
    python(f"""
        import torch
        from tallyheap.privateuse1 import install, open_backend
        with raises(tallyheap.Error, match="No such file"):
            open_backend("absent.so")
        with raises(tallyheap.Error, match="tally_backend_entry"):
            open_backend({str(build / "lib" / "libtallyheap.so")!r})
        with raises(TypeError, match="at least one"):
            install()
        with raises(tallyheap.Error, match="custom:0"):
            install("custom:0", name="chip")
        with raises(ValueError, match="twice"):
            install("cpu", "cpu:0")
        with raises(ValueError, match="one device"):
            install("cpu", open_backend({str(chip)!r}), name="chip")
        for name in ("cuda", "xla", "nn", "chip2", ""):
            with raises(ValueError, match="lower-case"):
                install("cpu", name=name)

        torch.utils.rename_privateuse1_backend("theirs")
        with raises(tallyheap.Error, match="already the backend 'theirs'"):
            install("cpu", name="chip")
        """)


OWN_GUARD = """
import os, torch
from ctypes import c_int64, c_size_t, c_void_p
torch.utils.backend_registration._setup_privateuseone_for_python_backend("chip")
guard = ctypes.CDLL(os.environ["GUARD"])
standin.standin_set(b"stalled", 1)
def new_stream():
    standin.standin_use_device(0)
    standin.standin_stream_create.restype = c_int64
    return c_int64(standin.standin_stream_create(0))
def storage(mib, device="chip:0"):
    return torch.UntypedStorage(mib * MIB, device=device)
"""


@pytest.mark.parametrize("has_native_handles", [False, True])
def test_an_authors_own_devices_and_streams_are_followed(on_standin, guard, has_native_handles):
    on_standin(
        OWN_GUARD,
        f"""
        is_native = {has_native_handles} and hasattr(torch.Stream, "native_handle")
        guard.register_guard(is_native)
        handle_of = None if is_native else ctypes.cast(guard.handle_of, c_void_p).value
        tallyheap.privateuse1.install("cuda:0", "cuda:1", stream_handle=handle_of)
        second = storage(6, "chip:1")
        assert [torch.accelerator.memory_allocated(i) for i in (0, 1)] == [0, 6 * MIB]

        one, two = new_stream(), new_stream()
        guard.use_stream(one)
        source, target = storage(4), storage(4)
        ctypes.memset(source.data_ptr(), 1, 4 * MIB)
        guard.use_stream(two)
        guard.copy_data(c_void_p(target.data_ptr()), c_void_p(source.data_ptr()), c_size_t(4 * MIB))
        guard.record_stream(c_void_p(source._cdata), two)
        del source
        assert stats().pending_bytes == 4 * MIB
        guard.use_stream(one)
        other = storage(4)
        ctypes.memset(other.data_ptr(), 2, 4 * MIB)
        standin.standin_run_all()
        assert ctypes.string_at(target.data_ptr(), 4 * MIB) == bytes([1]) * (4 * MIB)
        """,
        GUARD=guard,
    )


@pytest.mark.parametrize("limit", ["none", "8MiB"])
def test_an_undeclared_reader_needs_only_a_later_wait(on_standin, guard, limit):
    on_standin(
        OWN_GUARD,
        """
        guard.register_guard(False)
        handle_of = ctypes.cast(guard.handle_of, c_void_p).value
        tallyheap.privateuse1.install("cuda:0", stream_handle=handle_of)
        owner, reader, third = new_stream(), new_stream(), new_stream()
        guard.use_stream(owner)
        source, target = storage(4), storage(4)
        ctypes.memset(source.data_ptr(), 1, 4 * MIB)
        guard.use_stream(reader)
        guard.copy_data(c_void_p(target.data_ptr()), c_void_p(source.data_ptr()), c_size_t(4 * MIB))
        del source
        guard.use_stream(third)
        other = storage(4)
        ctypes.memset(other.data_ptr(), 2, 4 * MIB)
        standin.standin_run_all()
        assert ctypes.string_at(target.data_ptr(), 4 * MIB) == bytes([1]) * (4 * MIB)
        """,
        GUARD=guard,
        TALLYHEAP_CONF=f"limit:{limit}",
    )


def test_a_stream_without_a_known_handle_is_refused(on_standin, guard):
    on_standin(
        OWN_GUARD,
        """
        guard.register_guard(False)
        tallyheap.privateuse1.install("cuda:0")
        kept = storage(4)
        guard.use_stream(new_stream())
        with raises(RuntimeError, match="Pass stream_handle"):
            storage(4)
        assert stats().requested_bytes == 4 * MIB
        """,
        GUARD=guard,
    )
