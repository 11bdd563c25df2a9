def test_an_override_sees_arrays_and_tensors_and_gets_them_back_later(python):
    python("""
        import numpy as np, torch
        from tallyheap import overrides
        tallyheap.numpy.install(), tallyheap.torch.install()
        earlier = np.empty(7, np.uint8)
        with overrides.override(overrides.counting()) as counter:
            array, tensor = np.zeros(24, np.uint8), torch.empty(1000, dtype=torch.uint8)
            assert tuple(counter.counts().values()) == (2, 0, 1024, 1024)
            assert tallyheap.stats().requested_bytes == 1031
            del earlier
        later = np.empty(5, np.uint8)
        array.resize(48, refcheck=False)
        assert tuple(counter.counts().values()) == (2, 1, 1000, 1024)
        del tensor
        assert tuple(counter.counts().values()) == (2, 2, 0, 1024)
        assert counter.counts().peak_requested_bytes == 1024
        counter.close()
    """)


def test_a_limit_gives_each_frameworks_own_error(python):
    python("""
        import numpy as np, torch
        from tallyheap import overrides
        tallyheap.numpy.install(), tallyheap.torch.install()
        with overrides.override(overrides.limit(1000)):
            held = np.empty(600, np.uint8)
            with raises(MemoryError):
                np.empty(401, np.uint8)
            with raises(RuntimeError, match="limit wrapper .over_limit"):
                torch.empty(401, dtype=torch.uint8)
            torch.empty(400, dtype=torch.uint8)
        np.empty(2000, np.uint8)
    """)


def test_overrides_nest_and_are_put_back_after_an_exception(python):
    python("""
        from tallyheap import overrides as o
        built_in, own = o.default(), o.limit(1 << 20)
        assert o.set_override(o.counting(own), whole_kind=True) is None
        for_kind = o.default()
        with raises(KeyError), o.override(o.limit(10)) as outer:
            with o.override(own):
                assert o.default() is own
            assert o.default() is outer
            raise KeyError
        assert o.set_override(None, whole_kind=True) is for_kind is not built_in
        assert o.default() is built_in
    """)


def test_counting_wrappers_cover_a_kind_and_nest(python):
    python("""
        from ctypes import POINTER, c_char_p, c_uint64, c_void_p
        from tallyheap import overrides as o
        from tallyheap._library import declare, library
        declare(
            tally_sim_open=[c_char_p, POINTER(c_uint64)],
            tally_default_alloc=[c_uint64, c_uint64, c_uint64, c_void_p, POINTER(c_void_p)],
        )
        devices = [c_uint64(), c_uint64()]
        for device in devices:
            library.tally_sim_open(b"", device)

        def allocate():
            for size, device in zip((100, 20), devices):
                library.tally_default_alloc(device, size, 0, None, c_void_p())

        with o.override(o.counting(o.default("sim:0")), "sim", whole_kind=True) as outer:
            allocate()
            with o.override(o.counting(o.default("sim:1")), "sim", whole_kind=True) as inner:
                allocate()
            allocate()
        allocate()
        assert (outer.counts().requested_bytes, inner.counts().requested_bytes) == (360, 120)
        assert [tallyheap.stats(f"sim:{i}").requested_bytes for i in (0, 1)] == [400, 80]
    """)


def test_closing_is_refused_while_anything_depends_on_the_allocator(python):
    python("""
        import numpy as np
        from tallyheap import overrides as o
        tallyheap.numpy.install()
        own = o.counting()
        with o.override(own), raises(tallyheap.Error, match="is an override"):
            own.close()
        with o.override(o.counting(o.limit(100, own))):
            array = np.empty(10, np.uint8)
        with raises(tallyheap.Error, match="wrapper over it") as refusal:
            own.close()
        assert refusal.value.status == "in_use"
        del array  # the two wrappers, long since dropped, can now go
        own.close(), own.close()
        with raises(tallyheap.Error, match="closed"):
            o.set_override(own)
        with raises(tallyheap.Error, match="belongs to"):
            o.default().close()
    """)


def test_bad_arguments_change_nothing(python):
    python("""
        from tallyheap import overrides as o
        built_in = o.default()
        for error, call in [
            (ValueError, lambda: o.limit(-1)),
            (ValueError, lambda: o.limit(1 << 64)),
            (TypeError, lambda: o.limit(1.5)),
            (ValueError, lambda: o.from_handle(0)),
            (TypeError, lambda: o.counting("cpu")),
            (TypeError, lambda: o.set_override(5)),
            (tallyheap.Error, lambda: o.set_override(o.counting(), "cpu:1")),
            (tallyheap.Error, built_in.counts),
        ]:
            with raises(error):
                call()
        assert o.default() is built_in
    """)


def test_overrides_change_while_threads_make_arrays_and_the_process_forks(python):
    python("""
        import os, signal, threading
        import numpy as np
        from tallyheap import overrides as o
        tallyheap.numpy.install()
        done = threading.Event()
        def churn():
            while not done.is_set():
                with o.override(o.counting(built_in)):
                    np.ones(100)
        built_in, before = o.default(), tallyheap.stats().requested_bytes
        threads = [threading.Thread(target=churn) for _ in range(4)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(20):
                if (child := os.fork()) == 0:
                    signal.alarm(30)
                    with o.override(o.counting()) as counter:
                        np.empty(9, np.uint8)
                    os._exit(tuple(counter.counts().values()) != (1, 1, 0, 9))
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        for thread in threads:
            thread.join()
        assert tallyheap.stats().requested_bytes == before
    """)


FOREIGN = r"""
#include <stdlib.h>
#include <tallyheap/allocator.h>
static tally_status get(void *c, uint64_t size, uint64_t a, tally_stream s, void **block) {
    return posix_memalign(block, 64, size) ? TALLY_ERROR_OUT_OF_MEMORY : TALLY_OK;
}
static tally_status put(void *c, void *block, uint64_t size, tally_stream s) {
    return free(block), TALLY_OK;
}
static tally_status figures(void *c, tally_stats *stats) {
    return stats->committed.all.current = 4096, TALLY_OK;
}
tally_allocator *make(void) {
    tally_allocator_callbacks table = {
        sizeof table, .alloc = get, .free = put, .get_stats = figures};
    tally_allocator *made;
    return tally_allocator_create(&table, &made) ? NULL : made;
}
"""


def test_an_allocator_written_in_c_serves_numpy(python, succeed, checkout, build, tmp_path):
    (tmp_path / "foreign.c").write_text(FOREIGN)
    paths = ("-I", checkout / "include", "-L", build / "lib")
    succeed("cc", "-shared", "-fPIC", *paths, "foreign.c", "-ltallyheap", "-o", "foreign.so")
    python("""
        import ctypes, numpy as np
        from tallyheap import overrides
        tallyheap.numpy.install()
        make = ctypes.CFUNCTYPE(ctypes.c_void_p)(("make", ctypes.CDLL("./foreign.so")))
        with overrides.override(overrides.from_handle(make())) as foreign:
            array = np.zeros(1000, np.uint8)
            stats = tallyheap.stats()
        assert (stats.requested_bytes, stats.committed_bytes) == (1000, 4096)
        assert "cached_bytes" not in stats and stats.cached_bytes is None and not array.any()
        del array
        assert tuple(foreign.counts().values()) == (1, 1, 0, 1000)
    """)
