import json
import re
import sys


def test_importing_the_package_imports_no_framework(python):
    python("""
        import sys, tallyheap.numpy, tallyheap.torch
        from tallyheap import *
        assert not {"numpy", "torch"} & (set(sys.modules) | set(globals()))
    """)


def test_stats_are_keys_and_attributes_and_json(python):
    printed = python("""
        import json, pickle
        stats = tallyheap.stats(device="cpu")
        assert set(stats) == set(tallyheap.Stats.__annotations__)
        assert all(getattr(stats, name) == value for name, value in stats.items())
        assert pickle.loads(pickle.dumps(stats)) == stats
        raises(AttributeError, getattr, stats, "reserved_bytes")
        print(json.dumps(stats))
    """)
    stats = json.loads(printed.stdout)
    sizes = [f"{name}_bytes" for name in ("requested", "allocated", "committed")]
    for name in [*sizes, *(f"peak_{size}" for size in sizes), "num_allocs", "num_frees"]:
        assert stats[name] == 0


def test_the_binding_lays_stats_out_as_the_header_does(python, checkout):
    header = (checkout / "include/tallyheap/tallyheap.h").read_text()
    body = re.search(r"struct tally_stats \{(.*?)\}", header, re.DOTALL)[1]
    declared = re.findall(r"^\s+\w+ (\w+);", body, re.MULTILINE)
    bound = python("print(*(name for name, _ in tallyheap._library.Books._fields_))").stdout.split()
    assert bound == declared[: len(bound)]


def test_each_reset_changes_only_its_own_figures(python):
    python("""
        import numpy as np
        tallyheap.numpy.install()
        kept = np.empty(4 << 20, np.uint8)
        np.empty(32 << 20, np.uint8)
        before = tallyheap.stats()
        assert (before.requested_bytes, before.peak_requested_bytes) == (4 << 20, 36 << 20)
        assert (before.num_allocs, before.num_frees) == (2, 1)

        tallyheap.reset_peak_stats()
        reset = tallyheap.stats()
        assert reset == {name: before[name.removeprefix("peak_")] for name in before}

        tallyheap.reset_cumulative_stats()
        assert tallyheap.stats() == {
            name: 0 if name.startswith("num_") else value for name, value in reset.items()
        }
    """)


def test_empty_cache_gives_memory_back(python):
    python("""
        import numpy as np
        tallyheap.numpy.install()
        np.empty(8 << 20, np.uint8)
        assert tallyheap.stats().cached_bytes >= 8 << 20
        tallyheap.empty_cache()
        assert tallyheap.stats().committed_bytes == 0
    """)


def test_errors_name_their_cause(python):
    python("""
        import pickle
        with raises(tallyheap.Error, match="tpu") as caught:
            tallyheap.stats("tpu:3")
        assert caught.value.status == "unknown_device"
        with raises(tallyheap.Error, match="colour") as caught:
            tallyheap.configure("colour:blue")
        assert pickle.loads(pickle.dumps(caught.value)).status == "bad_option"
        with raises(TypeError, match="device must be a str, not int"):
            tallyheap.stats(0)
        with raises(ValueError, match="NUL"):
            tallyheap.stats("cpu\\0")
    """)


def test_a_bad_environment_option_stops_an_install(python):
    python(
        """
        import numpy as np
        with raises(tallyheap.Error, match="colour"):
            tallyheap.numpy.install()
        assert np.ones(100).sum() == 100
        """,
        TALLYHEAP_CONF="colour:blue",
    )


def test_a_copy_of_the_library_that_is_already_loaded_is_the_one_used(build, succeed):
    script = f"""
import ctypes, shutil
embedded = ctypes.CDLL(shutil.copy("{build}/lib/libtallyheap.so.0", "./libtallyheap.so.0"))
block, u64 = ctypes.c_void_p(), ctypes.c_uint64
embedded.tally_default_alloc(u64(0), u64(1000), u64(0), None, ctypes.byref(block))
import numpy, tallyheap
tallyheap.numpy.install()
array = numpy.empty(24, numpy.uint8)
print(tallyheap.stats().requested_bytes)
"""
    assert succeed(sys.executable, "-c", script, PYTHONPATH=build / "python").stdout == "1024\n"
