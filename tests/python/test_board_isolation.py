"""The board under a real second user, a pid that the kernel reuses, and a folder that is full."""

import os
import subprocess
import sys
import tempfile
import textwrap

import pytest

PRELUDE = """
import os, signal, subprocess, sys, time
from pathlib import Path
import tallyheap
from pytest import raises

board = Path(os.environ["TALLYHEAP_BOARD"])

def start(work):
    "Forks a child, which does the work and then waits."
    if (pid := os.fork()) == 0:
        work()
        os.close(1), os.close(2)
        signal.alarm(60)
        signal.pause()
    while os.path.exists(f"/proc/{pid}/fd/2"):
        time.sleep(0.005)
    assert os.waitpid(pid, os.WNOHANG) == (0, 0)
    return pid

def end(pid):
    os.kill(pid, signal.SIGKILL)
    assert os.WTERMSIG(os.waitpid(pid, 0)[1]) == signal.SIGKILL

def declare(size):
    return lambda: tallyheap.declare_external("window", size)

def refusal(call, *arguments, **options):
    return raises(tallyheap.Error, call, *arguments, **options).value
"""
UNSHARE = ("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc")


@pytest.fixture
def run(build, succeed):
    def run(code, *launcher):
        with tempfile.TemporaryDirectory() as board:
            os.chmod(board, 0o1777)
            script = PRELUDE + textwrap.dedent(code)
            command = (*launcher, sys.executable, "-c", script, build / "bin" / "tallyheap")
            succeed(*command, PYTHONPATH=build / "python", TALLYHEAP_BOARD=board)

    return run


@pytest.fixture
def run_in_namespaces(run):
    probe = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        pytest.skip(f"this machine gives no private namespaces: {probe.stderr.strip()}")
    return lambda code: run(code, *UNSHARE)


def test_a_reused_pid_inherits_neither_memory_nor_workers(run_in_namespaces):
    run_in_namespaces("""
        def parent_of_an_orphan():
            declare(1000)()
            start(declare(7))

        def heir():
            declare(3)()
            assert refusal(tallyheap.worker_totals).status == "no_workers"
            assert tallyheap.budget().other_bytes == 7

        def reuse(pid, work):
            end(pid)
            time.sleep(0.05)  # start times are told in hundredths of a second
            Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
            assert start(work) == pid

        pid = start(parent_of_an_orphan)
        assert tallyheap.worker_totals(pid).footprint_bytes == 1000
        reuse(pid, lambda: None)
        assert refusal(tallyheap.worker_totals, pid).status == "unknown_worker"
        reuse(pid, heir)
        assert tallyheap.worker_totals(pid).footprint_bytes == 3
    """)


def test_a_full_folder_spares_allocation_and_gives_no_short_sum(run_in_namespaces):
    run_in_namespaces("""
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", board], check=True)
        declare(1)()
        start(declare(10))
        with raises(OSError, match="No space"):
            (board / "batches").write_bytes(bytes(1 << 20))
        late = start(lambda: tallyheap.commit_arena("weights", 2 << 20))
        for call in (tallyheap.worker_totals, tallyheap.budget):
            assert f"process {late} found no room" in str(refusal(call))
        ps = subprocess.run([sys.argv[1], "ps"], capture_output=True, text=True, check=True)
        assert "2 processes" in ps.stdout and f"process {late} found no room" in ps.stderr
        end(late)
        assert tallyheap.worker_totals().footprint_bytes == 10
    """)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_can_neither_read_nor_write(run):
    run("""
        declare(1000)()
        [ours] = board.iterdir()

        def stranger():
            os.setgroups([]), os.setgid(65534), os.setuid(65534)
            for touch in (ours.read_bytes, lambda: ours.open("ab"), ours.unlink):
                raises(PermissionError, touch)
            declare(5)()
            assert [process.pid for process in tallyheap.processes()] == [os.getpid()]

        pid = start(stranger)
        assert len(list(board.iterdir())) == 2
        assert tallyheap.budget().footprint_bytes == 1000
        end(pid)
    """)
