"""What the installed PyTorch really writes: profiles, messages, and a job with loaders."""

import json
import os
import subprocess
import sys

import pytest

PROFILES = """\
import torch
from torch.profiler import profile, schedule

model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64))
optimizer, kept = torch.optim.AdamW(model.parameters()), []

def train(name, leaks=False, **options):
    with profile(**options) as profiler:
        for _ in range(10):
            output = model(torch.randn(512, 64))  # the forward pass
            output.square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            if leaks:
                kept.append(output.detach())
            profiler.step()
    profiler.export_chrome_trace(name)
    return profiler

train("leaky.json", leaks=True, profile_memory=True, with_stack=True)
train("clean.json.gz", profile_memory=True, schedule=schedule(wait=1, warmup=1, active=8))
train("no-memory.json")
torch.save(model.state_dict(), "new.pt")
torch.save(model.state_dict(), "old.pt", _use_new_zipfile_serialization=False)
with profile(profile_memory=True) as profiler:
    try:
        torch.empty(1 << 49, dtype=torch.uint8)
    except RuntimeError as error:
        print(error, file=open("host.log", "w"), flush=True)
profiler.export_chrome_trace("failed.json")
"""
FAILURES = """
import os, torch
def take(size):
    return torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
def fail(name):
    with raises(torch.OutOfMemoryError) as caught:
        take(400)
    with open(name, "w") as log:
        print(caught.value, file=log)
if os.fork():
    assert os.wait()[1] == 0
    import tallyheap.torch
    tallyheap.torch.install("cuda")
    blocks = take(800)
    fail("ours.log")
else:
    blocks = take(800)
    fail("full.log")
    del blocks
    blocks = [take(100) for _ in range(8)][::2]
    fail("pieces.log")
    os._exit(0)
"""
JOB = """\
import multiprocessing, torch

def work(rank):
    model = torch.nn.Linear(256, 256)
    optimizer, kept = torch.optim.SGD(model.parameters()), []
    for batch in torch.utils.data.DataLoader(torch.randn(1280, 256), 128, num_workers=1):
        output = model(batch)
        output.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        kept += [output.detach()] * (rank == 1)

torch.optim.SGD([torch.zeros(1)])  # the ranks inherit what this imports
for rank in range(2):
    multiprocessing.get_context("fork").Process(target=work, args=[rank]).start()
"""
MIB = 1 << 20


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiles")
    (folder / "train.py").write_text(PROFILES)
    subprocess.run([sys.executable, "train.py"], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def ask(build):
    def run(*arguments, status=0):
        command = [build / "bin" / "tallyheap", *arguments, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if status < 2 else done.stderr

    return run


def test_a_profile_gives_pytorchs_own_peak_and_the_line_that_leaks(ask, files):
    events = json.loads((files / "leaky.json").read_text())["traceEvents"]
    peak = max(event["args"]["Total Allocated"] for event in events if event["name"] == "[memory]")
    report = ask("report", files / "leaky.json")
    assert (report["peak_requested_bytes"], report["steps"]) == (peak, 10)
    [leak] = report["leaks"]
    line = 1 + PROFILES.split("# the forward pass")[0].count("\n")
    assert (leak["site"], leak["bytes_per_step"]) == (f"train.py:{line} in train", 512 * 64 * 4)
    assert any("Linear_0" in (row["module"] or "") for row in report["peak"]["modules"])


def test_a_scheduled_profile_of_a_clean_loop_has_no_leak(ask, files):
    leaks = ask("leaks", files / "clean.json.gz")
    assert (leaks["leak_verdict"], leaks["steps"], leaks["warnings"]) == ("clean", 8, [])


@pytest.mark.parametrize("name", ["failed.json", "host.log"])
def test_a_failure_on_the_host_is_a_finding(ask, files, name):
    assert ask("report", files / name, status=1)["oom"]["request_bytes"] == 1 << 49


@pytest.mark.parametrize(
    ("name", "words"),
    [("no-memory.json", "profile_memory=True"), ("new.pt", "torch.save"), ("old.pt", "torch.save")],
)
def test_pytorchs_other_files_are_named(ask, files, name, words):
    assert words in ask("report", files / name, status=2)


def test_the_messages_of_pytorchs_allocator_and_of_ours(ask, on_standin):
    on_standin(FAILURES, TALLYHEAP_STANDIN="holds_bytes:0,capacity:1073741824")
    keys = ("cause", "request_bytes", "allocated_bytes", "cached_bytes", "device_total_bytes")
    full, pieces = (ask("report", name, status=1)["oom"] for name in ("full.log", "pieces.log"))
    assert [full[key] for key in keys] == ["this_job", 400 * MIB, 800 * MIB, 0, 1024 * MIB]
    assert [pieces[key] for key in keys] == ["cache", 400 * MIB, 400 * MIB, 400 * MIB, 1024 * MIB]
    oom = ask("report", "ours.log", status=1)["oom"]
    assert (oom["verdict"], oom["allocated_bytes"], oom["count"]) == ("full", 800 * MIB, 1)


def test_a_job_with_loaders_has_two_ranks_of_which_one_leaks(ask, build, succeed, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    succeed(
        build / "bin" / "tallyheap", "run", "--record", "job.tally", "--", sys.executable, "job.py"
    )
    paths = [name for name in os.listdir() if name.startswith("job.tally")]
    for job in (ask("report", *paths), ask("leaks", *paths, status=1)):
        assert sorted(file["leak_verdict"] for file in job["files"]) == ["clean", "leak"]
        assert sorted(other["role"] for other in job["others"]) == ["launcher", "loader", "loader"]
