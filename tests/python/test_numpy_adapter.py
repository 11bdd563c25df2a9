import textwrap

import pytest


@pytest.fixture
def installed(python):
    start = "import numpy as np\ntallyheap.numpy.install()\n"
    start += "held = lambda: tallyheap.stats().requested_bytes\n"
    return lambda code: python(start + textwrap.dedent(code))


def test_arrays_are_booked_to_the_byte(installed):
    installed("""
        tallyheap.numpy.install()
        array = np.empty(12345, np.uint8)
        assert held() == 12345 and array.ctypes.data % 64 == 0
        empty = np.empty(0), np.zeros((3, 0))
        del array, empty
        assert held() == 0
    """)


@pytest.mark.parametrize("size", [1, 1000, 300_000, 5_000_000])
def test_zeros_are_zero_in_a_reused_block(installed, size):
    installed(f"""
        dirty = np.empty({size}, np.uint8)
        address = dirty.ctypes.data
        dirty.data[:] = b"x" * {size}
        del dirty
        zeros = np.zeros({size}, np.uint8)
        assert zeros.ctypes.data == address and not zeros.any()
    """)


def test_large_zeros_do_not_raise_rss(installed):
    installed("""
        import mmap, pathlib
        def resident():
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        before = resident()
        for _ in range(3):
            zeros = np.zeros(1 << 30, np.uint8)
            assert held() == 1 << 30 and resident() - before < 32 << 20
            del zeros
    """)


def test_resize_keeps_the_contents(installed):
    installed("""
        array = np.arange(1000)
        for length in (1_000_000, 500, 0):
            kept = min(length, 1000, len(array))
            array.resize(length, refcheck=False)
            assert array.tolist() == [*range(kept)] + [0] * (length - kept)
            assert not length or held() == array.nbytes
        grown = np.fromiter((n for n in range(100_000)), np.int64)
        assert grown.tolist() == list(range(100_000))
        del array, grown
        assert held() == 0
    """)


def test_every_thread_and_context_is_covered(python):
    python("""
        import _thread, contextvars, queue
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        older, newer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        older.submit(int).result()
        older.submit(tallyheap.numpy.install).result()

        make = lambda: np.empty(1000, np.uint8)
        from_bare_thread = queue.Queue()
        _thread.start_new_thread(lambda: from_bare_thread.put(make()), ())
        arrays = [make(), older.submit(make).result(), newer.submit(make).result(),
                  contextvars.Context().run(make), from_bare_thread.get()]
        assert tallyheap.stats().requested_bytes == 5000
    """)


def test_earlier_arrays_resize_and_give_their_memory_back(python):
    python("""
        import pathlib
        import numpy as np
        def is_mapped(address):
            lines = pathlib.Path("/proc/self/maps").read_text().splitlines()
            spans = (line.split()[0].split("-") for line in lines)
            return any(int(start, 16) <= address < int(end, 16) for start, end in spans)

        small, large = np.arange(10), np.empty(256 << 20, np.uint8)
        address = large.ctypes.data + (128 << 20)
        tallyheap.numpy.install()
        small.resize(100_000, refcheck=False)
        assert small[:11].tolist() == [*range(10), 0] and is_mapped(address)
        del small, large
        assert not is_mapped(address)
        stats = tallyheap.stats()
        assert stats.requested_bytes == 0 and stats.num_allocs == stats.num_frees
    """)


def test_a_limit_gives_memory_error_and_loses_nothing(installed):
    installed("""
        tallyheap.configure("limit:16MiB")
        array = np.arange(1000)
        raises(MemoryError, np.empty, 32 << 20, np.uint8)
        raises(MemoryError, np.zeros, 32 << 20, np.uint8)
        raises(MemoryError, array.resize, 32 << 20, refcheck=False)
        assert array.tolist() == list(range(1000))
        assert held() == array.nbytes and tallyheap.stats().num_ooms == 3
    """)


def test_an_old_numpy_is_refused(python):
    python("""
        import numpy
        numpy.__version__ = "1.21.6"
        with raises(tallyheap.Error, match="1.21.6 is too old"):
            tallyheap.numpy.install()
    """)
