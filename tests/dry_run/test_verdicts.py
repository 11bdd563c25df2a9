"""Verdicts on real PyTorch programs."""

import json
import subprocess
from pathlib import Path

from stand_in import PROGRAM

MIB = 1 << 20
TRAINING = """
import sys, torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(4096, 16384), nn.GELU(), nn.Linear(16384, 4096))
optimizer, kept = torch.optim.AdamW(model.parameters()), []
print("peak before the steps:", torch.cuda.max_memory_allocated())
while True:
    torch.cuda.reset_peak_memory_stats()
    output = model(torch.zeros(int(sys.argv[1]), 4096, device="cuda"))
    output.sum().backward()
    print("peak:", torch.cuda.memory_stats()["requested_bytes.all.peak"])
    optimizer.step()
    optimizer.zero_grad()
    if "leak" in sys.argv:
        kept.append(output[:64].detach().clone())
"""


def test_an_endless_loop_is_stopped_and_reported_on(dry_run):
    finished = dry_run(TRAINING, 32768, flags=["--record", "job.tally", "--html", "job.html"])
    answer = finished.answer
    printed = [int(line[5:]) for line in finished.stderr.splitlines() if line.startswith("peak:")]
    assert answer["verdict"] == "fits" and answer["peak_requested_bytes"] == max(printed)
    assert 5 <= answer["steps"] == len(printed) <= 7
    assert "had held for 4" in finished.caveats and "PyTorch 2." in finished.caveats
    kinds = {each["kind"]: each["bytes"] for each in answer["peak"]["kinds"]}
    assert kinds["optimizer"] == 2 * kinds["weights"] and answer["advice"]
    recorded = json.loads(subprocess.check_output([PROGRAM, "report", "--json", "job.tally"]))
    assert recorded["peak_committed_bytes"] == answer["peak_committed_bytes"]
    page = Path("job.html").read_text()
    assert "It fits on" in page and "had held for 4" in page


def test_what_a_job_would_need_is_enough_and_not_much_more(dry_run):
    def run(capacity, status):
        flags = ["--capacity", capacity, "--margin", 0, "--steps", 3]
        return dry_run(TRAINING, 32768, flags=flags, status=status)

    failed = run("1GiB", 1)
    answer = failed.answer
    assert answer["verdict"] == "does_not_fit" and answer["steps"] == 3
    assert answer["oom"]["site"].startswith("job.py:11")
    assert failed.stderr.count("peak before the steps") == 1
    assert answer["peak_requested_bytes"] <= answer["needed_bytes"]
    assert answer["needed_bytes"] <= 1.2 * answer["peak_requested_bytes"]
    assert run(answer["needed_bytes"], 0).answer["verdict"] == "fits"


def test_a_job_that_keeps_growing_gets_no_promise(dry_run):
    answer = dry_run(TRAINING, 64, "leak", flags=["--allocator", "tallyheap"], status=1).answer
    assert (answer["verdict"], answer["allocator"]) == ("too_close", "tallyheap")
    assert "grows by 1.00 MiB a step" in answer["summary"][0]


def test_a_cache_in_the_margin_is_tried_under_pressure(dry_run):
    code = """
        import torch
        for size in 400, 600, 800:
            torch.empty(size << 20, dtype=torch.uint8, device="cuda")
    """
    answer = dry_run(code, flags=["--capacity", "2000MiB", "--margin", "1000MiB"]).answer
    assert answer["verdict"] == "fits" and answer["peak_committed_bytes"] <= 1000 * MIB


def test_a_failure_that_the_program_hides_is_no_fit(dry_run, tmp_path):
    code = """
        import torch
        for size in [1, 50_000, *[1] * 50]:
            try:
                torch.empty(size << 20, dtype=torch.uint8, device="cuda")
            except torch.OutOfMemoryError:
                pass
    """
    finished = dry_run(code, status=1, CXX="none", XDG_CACHE_HOME=tmp_path / "cache")
    assert finished.answer["verdict"] == "too_close"
    assert "1 request failed and the program went on" in finished.answer["summary"][0]
    assert "needs a C++ compiler" in finished.caveats
