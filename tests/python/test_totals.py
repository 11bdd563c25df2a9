"""Totals, workers and ranks through the binding, and their examples."""

import re
import socket
import sys

import pytest


@pytest.fixture(autouse=True)
def _private_board(tmp_path, monkeypatch):
    monkeypatch.setenv("TALLYHEAP_BOARD", str(tmp_path))


def test_totals_name_their_terms(python):
    python("""
        import ctypes, numpy
        from tallyheap import Term
        MIB = 1 << 20
        tallyheap.numpy.install()
        array = numpy.empty(32 * MIB, numpy.uint8)
        pools = tallyheap.stats().committed_bytes
        ctypes.memset(tallyheap.commit_arena("größe", 3 * MIB), 1, 3 * MIB)
        tallyheap.declare_external("window", 7)
        totals = tallyheap.totals()
        assert totals.terms == (
            Term("pools", "pools", pools),
            Term("workspaces", "workspaces", 0),
            Term("größe", "arena", 4 * MIB),
            Term("window", "external", 7),
        )
        assert (totals.committed_bytes, totals.external_bytes) == (pools + 4 * MIB, 7)
        assert (totals.device, totals.identity, totals.process_count) == ("cpu", "cpu", 1)
        assert [process.devices for process in tallyheap.processes()] == [(totals,)]

        tallyheap.release_arena("größe")
        assert tallyheap.totals().peak_footprint_bytes == pools + 4 * MIB + 7
        tallyheap.reset_total_peaks()
        assert tallyheap.totals().peak_committed_bytes == pools
        assert tallyheap.budget(capacity=pools + 100, headroom=3) == tallyheap.Budget(
            90, pools + 100, 3, pools + 7, pools + 7, 0, 0, None, None
        )
    """)


def test_bad_arguments_are_refused(python):
    python("""
        for size in (-1, 1 << 64):
            raises(ValueError, tallyheap.declare_external, "window", size)
        raises(TypeError, tallyheap.commit_arena, "heap", 1.5)
        raises(ValueError, tallyheap.set_worker_id, -1)
        raises(ValueError, tallyheap.budget, headroom=-1)
        raises(ValueError, tallyheap.processes, "cousins").match("cousins")
        raises(tallyheap.Error, tallyheap.gather_ranks).match("init_process_group")
        assert tallyheap.totals().footprint_bytes == 0
    """)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_parent_sees_two_generations_however_they_start(build, succeed, tmp_path, method):
    script = tmp_path / "family.py"
    script.write_text(f"""
import multiprocessing
import tallyheap
from pytest import raises

context = multiprocessing.get_context({method!r})

def work(generation, barrier):
    tallyheap.set_worker_id(generation)
    tallyheap.declare_external("window", 10**generation)
    if generation == 1:
        context.Process(target=work, args=(2, barrier)).start()
    barrier.wait(120)
    barrier.wait(120)

if __name__ == "__main__":
    tallyheap.declare_external("window", 1)
    assert raises(tallyheap.Error, tallyheap.worker_totals).value.status == "no_workers"
    barrier = context.Barrier(3)
    child = context.Process(target=work, args=(1, barrier))
    child.start()
    barrier.wait(120)
    both = tallyheap.worker_totals()
    assert (both.footprint_bytes, both.process_count, both.peak_footprint_bytes) == (110, 2, None)
    assert tallyheap.worker_totals(2, identity="cpu").footprint_bytes == 100
    assert raises(tallyheap.Error, tallyheap.worker_totals, 0).value.status == "unknown_worker"
    assert sorted(process.worker_id for process in tallyheap.processes("workers")) == [1, 2]
    assert tallyheap.processes("others") == []
    barrier.wait(120)
    child.join()
    assert tallyheap.processes("workers") == []
""")
    succeed(sys.executable, script, PYTHONPATH=build / "python")


def test_the_kv_cache_example_fills_the_device_up_to_its_headroom(build, checkout, succeed):
    example = checkout / "examples" / "kv_cache.py"
    assert succeed(sys.executable, example, PYTHONPATH=build / "python").stdout.splitlines() == [
        "worker 0: 216 MiB",
        "worker 1: 266 MiB",
        "worker 2: 316 MiB",
        f"available: {2048 - 128 - 32 - 798} MiB, or 181 blocks for each worker",
        f"all workers: {798 + 3 * 181 * 2} MiB",
        "left: 4 MiB",
    ]


@pytest.fixture
def torchrun(build, succeed):
    def run(script):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        return succeed(
            *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
            *("--master-addr=127.0.0.1", f"--master-port={port}", script),
            PYTHONPATH=build / "python",
            GLOO_SOCKET_IFNAME="lo",
        ).stdout

    return run


def test_the_example_gathers_all_ranks_under_torchrun(checkout, torchrun):
    output = torchrun(checkout / "examples" / "gather_ranks.py")
    sizes = re.findall(r"rank (\d) on \S+, cpu: (\d+) MiB", output)
    assert sizes == [("0", "64"), ("1", "128")]


def test_a_gather_has_each_ranks_workers_and_outlasts_a_missing_board(torchrun, tmp_path):
    script = tmp_path / "ranks.py"
    script.write_text("""
import multiprocessing, os
import tallyheap
import torch.distributed as distributed

def load(barrier):
    tallyheap.declare_external("batches", 50)
    barrier.wait(120)
    barrier.wait(120)

own_rank = int(os.environ["RANK"])
if own_rank == 1:
    os.environ["TALLYHEAP_BOARD"] = "off"
tallyheap.declare_external("window", 1 + own_rank)
context = multiprocessing.get_context("fork")
barrier = context.Barrier(2)
context.Process(target=load, args=(barrier,), daemon=True).start()
barrier.wait(120)

distributed.init_process_group("gloo")
ranks = tallyheap.gather_ranks()
assert [rank.process.devices[0].footprint_bytes for rank in ranks] == [1, 2]
assert ranks[own_rank].process.pid == os.getpid()
assert [worker.devices[0].footprint_bytes for worker in ranks[0].workers] == [50]
assert ranks[1].workers is None
distributed.destroy_process_group()
os.write(1, b"checked\\n")
""")
    assert torchrun(script).count("checked") == 2


def test_a_signals_exception_is_not_lost_in_a_reading(python):
    """A monitor spends most of its time in such calls, so that is where Ctrl-C arrives."""
    python("""
        import ctypes, os, signal
        class Stop(Exception):
            pass
        def stop(*_):
            signals.append(1)
            raise Stop
        signal.signal(signal.SIGALRM, stop)
        tallyheap.declare_external("window", 1)

        (ready, tell_ready), (ended, tell_ended) = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(tell_ended)
            tallyheap._library.library.tally_sim_open(None, ctypes.byref(ctypes.c_uint64()))
            tallyheap.declare_external("window", 1, "sim")
            os.write(tell_ready, b".")
            os._exit(len(os.read(ended, 1)))
        os.read(ready, 1)
        assert len(tallyheap.worker_chip_totals().chips) == 1

        for read in (tallyheap.processes, tallyheap.worker_chip_totals, tallyheap.stats):
            for turn in range(100):
                signals = []
                with raises(Stop):
                    signal.setitimer(signal.ITIMER_REAL, (200 + 7 * turn) / 1e6)
                    while not signals:
                        read()
    """)
