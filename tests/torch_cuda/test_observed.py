"""Watching a job that stays on PyTorch's own allocator."""

import json
import re
import sys
import textwrap

import pytest
import standin

PROGRAM = standin.build_folder() / "bin/tallyheap"
LEAKING_JOB = """
import sys, torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 1024)).cuda()
optimizer, kept = torch.optim.AdamW(model.parameters()), []
peak = 0
for _ in range(int(sys.argv[1])):
    torch.cuda.reset_peak_memory_stats()
    output = model(torch.zeros(2048, 1024, device="cuda"))
    output.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    kept.append(output.detach())
    peak = max(peak, torch.cuda.max_memory_reserved())
print(torch.cuda.get_allocator_backend(), f"{peak / 2**20:.2f} MiB")
"""


@pytest.fixture
def observed(on_standin, tmp_path, monkeypatch):
    """Runs a script under `run --observe`, in an empty folder. `status` is the one it must have."""
    script, folder = tmp_path / "job.py", tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def run(code, *arguments, flags=(), status=0, **variables):
        script.write_text(textwrap.dedent(code))
        command = (PROGRAM, "run", "--observe", *flags, "--", sys.executable, script, *arguments)
        check = f'"$@"; test $? = {status}'
        return on_standin.run("sh", "-c", check, "sh", *command, PYTHONPATH="", **variables)

    run.files = lambda: sorted(folder.iterdir())
    run.report = lambda path: json.loads(
        on_standin.run("sh", "-c", '"$0" report --json "$1"; test $? -lt 2', PROGRAM, path).stdout
    )
    return run


def test_the_books_equal_pytorchs_after_every_operation(machine, tmp_path):
    machine.run(sys.executable, standin.HERE / "observed_programs.py", tmp_path / "seen")
    results = json.loads((tmp_path / "seen").read_text())
    for name, (plain, watched) in results.items():
        assert "failed" not in plain, (name, plain["failed"])
        assert "failed" not in watched, (name, watched["failed"])
        assert watched == plain, name
    assert all(plain["failures"] for plain, _ in results.values())


def test_a_job_that_ends_well_gets_a_summary_and_leaves_no_file(observed):
    finished = observed(LEAKING_JOB, 6)
    backend, reserved = finished.stdout.strip().split(" ", 1)
    cuda = finished.stderr.partition("cuda memory, observed")[2]
    assert backend == "native"
    assert f"peak committed  {reserved}\n" in cuda
    requested, ours = (
        float(re.search(rf"{label} +([\d.]+) MiB", cuda)[1])
        for label in ("peak requested", "on tallyheap")
    )
    assert requested <= ours < float(reserved.split()[0])
    assert "only the part" not in cuda
    assert observed.files() == []


def test_a_failure_gets_a_verdict_and_a_trace_with_no_flag(observed):
    finished = observed(LEAKING_JOB, 1000, status=1)
    [trace] = observed.files()
    verdict, _, traceback = finished.stderr.partition("Traceback")
    assert "Out of memory in step" in verdict and "the list `kept`" in verdict
    assert f"tallyheap report {trace}\n" in verdict
    assert "torch.OutOfMemoryError" in traceback
    report = observed.report(trace)
    assert report["oom"]["verdict"] == "full"
    [recorded] = [each for each in report["oom"]["allocators"] if each["is_recorded"]]
    assert recorded["allocator"] == "pytorch"
    assert not report["peak"]["kinds_inferred"] and report["peak"]["modules"]


def test_the_programs_own_recording_history_and_limit(observed):
    finished = observed(
        """
        import os, subprocess, tallyheap, torch
        from tallyheap.testing import assert_no_leak
        from pytest import raises

        def block(size):
            return torch.empty(size << 20, dtype=torch.uint8, device="cuda")

        torch.cuda.memory._record_memory_history(stacks="python")
        with tallyheap.record("own.tally") as recording, tallyheap.tag("kv", "cuda:0"):
            kept = block(30)
        assert recording.report().peak_requested_bytes == 30 << 20
        assert tallyheap.tag_stats("cuda:0")["kv"].requested_bytes == 30 << 20
        history = torch.cuda.memory._snapshot()["device_traces"][0]
        assert [each["size"] for each in history if each["action"] == "alloc"] == [30 << 20]
        with raises(AssertionError, match="leak"), assert_no_leak("cuda:0"):
            more = block(20)

        terms = {term.name: term.bytes for term in tallyheap.totals("cuda:0").terms}
        assert terms["pytorch"] == torch.cuda.memory_reserved() == 50 << 20
        assert tallyheap.budget("cuda:0").own_bytes == 50 << 20
        metrics = subprocess.check_output([os.environ["PROGRAM"], "metrics"], text=True)
        assert any(f'pid="{os.getpid()}"' in line and line.endswith(f" {50 << 20}")
                   for line in metrics.splitlines()), metrics

        torch.cuda.set_per_process_memory_fraction(0.25)
        for size in 300, 400, 500:
            with raises(torch.OutOfMemoryError):
                block(size)
        """,
        PROGRAM=PROGRAM,
    )
    _, trace = observed.files()
    assert finished.stderr.count("tallyheap: memory ran out") == 2
    assert "ran out 3 times" in finished.stderr
    failure = observed.report(trace)["oom"]
    assert (failure["verdict"], failure["request_bytes"]) == ("over_limit", 500 << 20)
    assert failure["limit_bytes"] == 256 << 20


def test_a_recorded_failure_goes_to_the_named_file(observed):
    finished = observed(LEAKING_JOB, 1000, flags=["--record", "job.tally"], status=1)
    [trace] = observed.files()
    assert f"tallyheap report {trace}\n" in finished.stderr and trace.name == "job.tally"
    assert "on tallyheap" in finished.stderr
    assert observed.report(trace)["oom"]["verdict"] == "full"


def test_without_a_compiler_pytorchs_history_gives_a_snapshot(observed, tmp_path):
    finished = observed(LEAKING_JOB, 1000, status=1, CXX="none", XDG_CACHE_HOME=tmp_path / "cache")
    [snapshot] = observed.files()
    assert "needs a C++ compiler" in finished.stderr
    assert "Out of memory" in finished.stderr.partition("Traceback")[0]
    report = observed.report(snapshot)
    assert report["format"] == "snapshot" and report["oom"]["verdict"] == "full"


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ({"PYTORCH_ALLOC_CONF": "backend:cudaMallocAsync"}, "cudaMallocAsync allocator has no"),
        ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, "caching is off"),
    ],
)
def test_an_allocator_without_hooks_is_named(observed, variable, cause):
    finished = observed("import torch; torch.cuda.init()", **variable)
    assert cause in finished.stderr and "GPU memory is missing from" in finished.stderr


def test_from_python_and_in_a_forked_worker(cuda_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finished = cuda_python("""
        import multiprocessing
        tallyheap.observe()

        def fail():
            kept = block(600 * MIB)
            with raises(torch.OutOfMemoryError):
                block(600 * MIB)

        worker = multiprocessing.get_context("fork").Process(target=fail)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
        block(7 * MIB)
    """)
    [trace] = tmp_path.glob("tallyheap-oom-*.tally")
    assert f"tallyheap report {trace}\n" in finished.stderr
    assert re.search(r"Peak requested +7.00 MiB\n.*tallyheap.*\n.*recorded +20.00", finished.stderr)


def test_a_recording_that_cannot_see_the_gpu_says_so(cuda_python, tmp_path):
    finished = cuda_python(f"with tallyheap.record({str(tmp_path / 't')!r}): block(MIB)")
    assert "the recording lacks PyTorch's tensors" in finished.stderr


UNSEEN_LEAK = """
import pytest, torch, tallyheap
from tallyheap.testing import assert_no_leak

kept = []
def leak():
    torch.ones(3)
    kept.append(torch.empty(1 << 20, device="cuda"))

def test_assertion_with_only_the_cpu_followed():
    tallyheap.torch.install("cpu")
    with pytest.warns(RuntimeWarning, match="leaves out PyTorch's GPU"), assert_no_leak():
        leak()
    with assert_no_leak("cpu"):
        leak()

@pytest.mark.limit_leaks
def test_marker():
    leak()
"""


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, "caching is off"),
        ({"CXX": "'"}, "No closing quotation"),
    ],
)
def test_no_check_passes_in_silence_over_an_unseen_gpu(cuda_python, tmp_path, variable, cause):
    (tmp_path / "test_it.py").write_text(UNSEEN_LEAK)
    finished = cuda_python(
        f"""
        import os, pytest
        tallyheap.torch.install("cpu")
        os.environ.update({variable!r}, XDG_CACHE_HOME={str(tmp_path)!r})
        pytest.main(["-ppytest_tallyheap", "-Werror::RuntimeWarning", {str(tmp_path)!r}])
        """
    )
    assert "1 failed, 1 passed" in finished.stdout
    assert re.search(f"limits were not checked.\n.*GPU.*{cause}", finished.stdout)
    assert re.search(f"the recording lacks.*{cause}", finished.stdout)


def test_the_verdict_is_about_the_device_that_failed_last(observed):
    finished = observed("""
        import torch
        from pytest import raises
        for _ in range(50):
            torch.empty(100, device="cuda:0")
        for device, size in ("cuda:0", 5 << 30), ("cuda:1", 7 << 30):
            torch.empty(100, device=device)
            with raises(torch.OutOfMemoryError):
                torch.empty(size, dtype=torch.uint8, device=device)
    """)
    [trace] = observed.files()
    last = finished.stderr.partition("ran out 2 times")[2]
    assert "a request for 7.00 GiB" in last
    assert f"tallyheap report --device=cuda:1 {trace}\n" in last


def test_a_watchdogs_exit_does_not_wait_for_a_snapshot(observed, tmp_path):
    code = """
        import os, threading, torch
        torch.empty(1, device="cuda")
        threading.Thread(target=os._exit, args=[7]).start()
        threading.Event().wait()
    """
    finished = observed(code, status=7, CXX="none", XDG_CACHE_HOME=tmp_path / "cache")
    assert "a snapshot instead" in finished.stderr and observed.files() == []


def test_a_card_that_device_count_leaves_out_is_observed(observed):
    """PyTorch 2.10 counts by CUDA_VISIBLE_DEVICES, even if that was set too late for the driver."""
    finished = observed("""
        import torch
        torch.cuda.device_count = lambda: 1
        torch.empty(30 << 20, dtype=torch.uint8, device="cuda:1")
    """)
    assert "peak requested  30.00 MiB" in finished.stderr.partition("cuda memory, observed")[2]
