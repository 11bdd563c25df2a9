"""Frameworks and launchers that set ranks up themselves."""

import sys
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("jobs") / "frameworks.py"
PYTHON = ["--ranks", 8, "--", sys.executable]
TORCHRUN = ["--", sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 8]
ACCELERATE = ["--", Path(sys.executable).with_name("accelerate"), "launch"]


@pytest.mark.parametrize(
    ("command", "job", "weights"),
    [
        (PYTHON, "trainer", "whole"),
        (TORCHRUN, "trainer_with_fsdp", "sharded"),
        ([*ACCELERATE, "--multi_gpu", "--num_processes", 8], "accelerator", "whole"),
        (["--ranks", 8, *ACCELERATE], "compiled_accelerator", "whole"),
        (PYTHON, "lightning", "whole"),
        (PYTHON, "lightning_with_fsdp", "sharded"),
    ],
)
def test_one_rank_trains_on_its_share(dry_run, command, job, weights):
    if job.startswith("lightning"):
        pytest.importorskip("lightning")
    finished = dry_run.command("--gpu", "h100", "--steps", 100, *command, JOB, job)
    assert finished.stderr.count(f"4 steps of 8 ranks, {weights} weights") == 1
    assert any("rank 0 of 8" in each for each in finished.answer["caveats"])
