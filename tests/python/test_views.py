import re

import pytest


@pytest.mark.parametrize(
    "header, struct, binding",
    [
        ("views.h", "tally_xla_stats", "_views.XlaStats"),
        ("views.h", "tally_torch_stats", "_views.TorchStats"),
        ("views.h", "tally_torch_fl_stats", "_views.TorchFlStats"),
        ("scopes.h", "tally_scope_gauge", "_scopes.ScopeGauge"),
        ("scopes.h", "tally_scope_stats", "_scopes.ScopeBooks"),
        ("scopes.h", "tally_tag_stats", "_tags.TagBooks"),
    ],
)
def test_the_binding_lays_structs_out_as_the_headers_do(python, checkout, header, struct, binding):
    text = re.sub(
        r"/\*.*?\*/", "", (checkout / "include/tallyheap" / header).read_text(), flags=re.S
    )
    body = re.search(rf"struct {struct} \{{(.*?)\}}", text, re.DOTALL)[1]
    bound = python(f"print(*(name for name, _ in tallyheap.{binding}._fields_))").stdout.split()
    assert bound == re.findall(r"(\w+)[,;]", body)


def test_xla_stats_is_jaxs_dict_and_clears_as_xla_does(python):
    python("""
        import numpy as np
        tallyheap.numpy.install()
        tallyheap.configure("limit:64MiB")
        np.empty(8 << 20, np.uint8)
        tallyheap.empty_cache()
        kept = np.empty(1 << 20, np.uint8)
        expected = {
            "num_allocs": 2,
            "bytes_in_use": 1 << 20,
            "peak_bytes_in_use": 8 << 20,
            "largest_alloc_size": 8 << 20,
            "bytes_limit": 64 << 20,
            "bytes_reserved": 0,
            "peak_bytes_reserved": 0,
            "largest_free_block_bytes": 1 << 20,
            "pool_bytes": 2 << 20,
            "peak_pool_bytes": 8 << 20,
        }
        assert tallyheap.xla_stats() == expected, tallyheap.xla_stats()
        books = tallyheap.stats()
        tallyheap.clear_xla_stats()
        expected.update(num_allocs=0, largest_alloc_size=0, peak_bytes_in_use=1 << 20)
        assert tallyheap.xla_stats() == expected
        assert tallyheap.stats() == books
    """)


def test_torch_stats_has_pytorchs_keys(python):
    python("""
        import itertools, numpy as np
        tallyheap.numpy.install()
        np.empty(4 << 20, np.uint8)
        kept = np.empty(1000, np.uint8)
        stats = tallyheap.torch_stats()

        families = '''allocation allocated_bytes active active_bytes requested_bytes segment
            reserved_bytes inactive_split inactive_split_bytes'''.split()
        metrics = ["current", "peak", "allocated", "freed"]
        pools = ["all", "small_pool", "large_pool"]
        oversize = ["oversize_allocations", "oversize_segments"]
        keys = [
            *map(".".join, itertools.product(families, pools, metrics)),
            *map(".".join, itertools.product(oversize, metrics)),
            *"num_alloc_retries num_ooms num_sync_all_streams max_split_size".split(),
            *"num_device_alloc num_device_free".split(),
        ]
        assert list(stats) == sorted(keys) and len(stats) == 122
        assert stats["requested_bytes.small_pool.current"] == 1000
        assert stats["allocated_bytes.large_pool.freed"] == 4 << 20
        assert stats["allocation.all.allocated"] == 2
        assert stats["max_split_size"] == -1

        assert tallyheap.torch_fl_stats() == {
            "allocated_bytes": 1024,
            "peak_allocated_bytes": 4 << 20,
            "reserved_bytes": 6 << 20,
            "peak_reserved_bytes": 6 << 20,
            "num_alloc_calls": 2,
            "num_free_calls": 1,
            "num_device_malloc": stats["num_device_alloc"],
            "num_device_free": 0,
            "num_alloc_retries": 0,
        }
    """)


def test_an_unknown_device_is_an_error(python):
    python("""
        from tallyheap import *
        for call in (xla_stats, torch_stats, torch_fl_stats, Scope, tag_stats):
            assert raises(tallyheap.Error, call, "abacus").value.status == "unknown_device"
    """)


def test_figures_that_a_foreign_allocator_lacks_follow_each_views_convention(python):
    python("""
        import ctypes
        from ctypes import c_int32, c_uint64, c_void_p
        from tallyheap import overrides
        from tallyheap._library import library

        tells_nothing = ctypes.CFUNCTYPE(c_int32, c_void_p, c_void_p)(lambda context, stats: 0)
        address = ctypes.cast(tells_nothing, c_void_p).value
        # alloc and free, which nothing calls here, and get_stats.
        callbacks = (c_uint64 * 9)(72, 0, 0, 0, address, address, 0, 0, address)
        handle = c_void_p()
        assert library.tally_allocator_create(callbacks, ctypes.byref(handle)) == 0
        overrides.set_override(overrides.from_handle(handle.value))

        xla = tallyheap.xla_stats()
        assert (xla["num_allocs"], xla["bytes_in_use"]) == (0, -1) and "pool_bytes" not in xla
        assert tallyheap.torch_fl_stats() == {"num_alloc_calls": 0, "num_free_calls": 0}
        families = {key.partition(".")[0] for key in tallyheap.torch_stats()}
        assert families == {"allocation", "requested_bytes", "num_ooms"}
        assert "peak_committed_bytes" not in tallyheap.Scope().stats()
    """)
