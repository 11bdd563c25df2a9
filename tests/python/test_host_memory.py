"""NumPy programs hold about the memory, and have the addresses, that they have without us."""

import json
import sys
from pathlib import Path

import pytest

MIB = 1 << 20
# The others take long, or keep a cache on purpose. tests/host has their rules.
PROGRAMS = """
    sparse sparse_small sparse_later sparse_reuse holes holes_later phases rising resized zeros
"""


@pytest.mark.parametrize("program", PROGRAMS.split())
def test_rss_is_near_plain_numpys(program, build, checkout, succeed):
    command = [sys.executable, checkout / "bench" / "host_programs.py", program, "--mib", 384]
    plain = json.loads(succeed(*command).stdout)
    ours = json.loads(succeed(build / "bin" / "tallyheap", "run", "--", *command).stdout)
    assert ours["allocator"] == "tallyheap"
    for size in ("peak_rss_bytes", "last_rss_bytes"):
        assert ours[size] <= 1.2 * plain[size] + 64 * MIB, size


HUGE_PAGES = """
    import pathlib, re
    import numpy as np
    tallyheap.numpy.install()
    set_switch = (getattr(np, "_core", None) or np.core).multiarray._set_madvise_hugepage
    def is_advised(make):
        array = make(64 << 20, np.uint8)
        middle = array.ctypes.data + (32 << 20)
        maps = pathlib.Path("/proc/self/smaps").read_text()
        for start, end, flags in re.findall(r"(?ms)^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", maps):
            if int(start, 16) <= middle < int(end, 16):
                return "hg" in flags.split()
    assert is_advised(np.empty) is is_advised(np.zeros) is {at_first}
    set_switch(not {at_first})
    assert is_advised(np.zeros) is is_advised(np.empty) is {after_a_flip}
"""


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").is_dir(), reason="no huge pages here"
)
@pytest.mark.parametrize("is_on", [True, False])
def test_numpys_switch_for_huge_pages_is_honoured(python, is_on):
    code = HUGE_PAGES.format(at_first=is_on, after_a_flip=not is_on)
    python(code, NUMPY_MADVISE_HUGEPAGE=int(is_on))


@pytest.mark.parametrize("limit_comes_first", [True, False])
def test_the_rest_of_the_program_can_use_an_address_limit(python, limit_comes_first):
    python(f"""
        import pathlib, resource, threading
        import numpy as np
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + (1 << 30)
        if {limit_comes_first}:
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        tallyheap.numpy.install()
        kept = np.ones(1 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))

        np.empty(700 << 20, np.uint8)
        np.empty(800 << 20, np.uint8)
        bytes(800 << 20)
        raises(MemoryError, np.empty, 2 << 30, np.uint8)
        threading.Thread(target=int).start()
    """)
