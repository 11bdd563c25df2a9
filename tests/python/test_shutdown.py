"""Finalizers and threads that use the allocator while Python collects garbage or shuts down."""

import pytest

# A failure in a finalizer shows only on standard error.
LATE_USERS = """
    import atexit, os, sys, threading
    import numpy as np
    tallyheap.numpy.install()
    {setup}

    class Late:
        def __init__(self):
            self.block = make()

        def __del__(self, make=make, write=os.write, is_finalizing=sys.is_finalizing):
            self.block = make()
            write(1, b"finalizing " if is_finalizing() else b"early ")

    def churn():
        while True:
            np.ones(100_000).sum()

    sys.late = Late()  # the daemon keeps the globals alive
    atexit.register(make)
    threading.Thread(target=churn, daemon=True).start()
"""
ARRAY = "make = lambda empty=np.empty: empty(1 << 20)"
SETUPS = {
    "arrays": ARRAY,
    "recorded": ARRAY + "; tallyheap.record('end.tally')",
    "overridden": ARRAY + "; tallyheap.overrides.set_override(tallyheap.overrides.guard())",
    "scoped and tagged": ARRAY
    + "; kept = tallyheap.Scope(), tallyheap.tag('late'); [each.__enter__() for each in kept]",
    "tensors": "import torch; tallyheap.torch.install(); tallyheap.record('end.tally');"
    "make = lambda empty=torch.empty: empty(1 << 20)",
}


@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
def test_blocks_come_and_go_while_the_interpreter_shuts_down(python, setup):
    finished = python(LATE_USERS.format(setup=setup))
    assert (finished.stdout, finished.stderr) == ("finalizing ", "")


def test_a_finalizer_may_use_the_package_in_the_middle_of_any_of_its_calls(python):
    finished = python("""
        import faulthandler, gc
        import numpy as np
        faulthandler.dump_traceback_later(120, exit=True)
        tallyheap.numpy.install()
        overrides, interruptions = tallyheap.overrides, []

        def use_everything():
            with tallyheap.Scope(), tallyheap.tag("any"), overrides.override(overrides.counting()):
                np.empty(1000)
            tallyheap.stats(), tallyheap.empty_cache(), tallyheap.step()

        class Garbage:
            def __init__(self):
                self.cycle = self

            def __del__(self):
                use_everything()
                interruptions.append(None)

        before = tallyheap.stats().requested_bytes
        with tallyheap.record("gc.tally"):
            for threshold in range(1, 200):
                gc.collect(0)
                gc.set_threshold(threshold)
                Garbage()
                use_everything()
        gc.collect()
        assert len(interruptions) == 199 and tallyheap.stats().requested_bytes == before
    """)
    assert finished.stderr == ""
